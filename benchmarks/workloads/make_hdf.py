"""Generates HDF files with the `SimpleHDFWriter` of the side that runs it."""

from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from benchmarks.workloads import job

NUM_CLASSES = 500
NUM_TOKENS = 10_000
# Per kind: the least and the most frames, and the features (None for tokens).
KINDS = {"dense": (100, 500, 80), "small": (10, 30, 8), "text": (6, 40, None), "short": (1, 8, None)}
# RETURNN's writer derives its chunk shape from a file's first sequence. These give (89, 20) and (18,).
_FIRST_LENGTHS = {"dense": 355, "text": 18}


def open_writer(path: str, kind: str) -> Any:
    from returnn.datasets.hdf import SimpleHDFWriter

    if (dim := KINDS[kind][2]) is None:
        return SimpleHDFWriter(path, dim=NUM_TOKENS, ndim=1)
    return SimpleHDFWriter(path, dim=dim, ndim=2, extra_type={"classes": (NUM_CLASSES, 1, "int32")})


def tags_of(numbers: Any) -> list[str]:
    return [f"corpus/{number // 100:06d}/{number:08d}" for number in numbers.tolist()]


def batches(kind: str, numbers: Any, size: int, seed: int) -> Iterator[dict[str, Any]]:
    """Arguments for `insert_batch`."""
    least, most, dim = KINDS[kind]
    random = np.random.default_rng(seed)
    for first in range(0, len(numbers), size):
        tags = tags_of(numbers[first : first + size])
        lengths = random.integers(least, most + 1, len(tags))
        if not first:
            lengths[0] = _FIRST_LENGTHS.get(kind, lengths[0])
        shape = (len(tags), int(lengths.max()))
        batch: dict[str, Any] = {"seq_len": lengths.tolist(), "seq_tag": tags}
        if dim is None:
            yield batch | {"inputs": random.integers(NUM_TOKENS, size=shape, dtype=np.int32)}
        else:
            classes = random.integers(NUM_CLASSES, size=shape, dtype=np.int32)
            yield batch | {"inputs": random.random((*shape, dim), np.float32), "extra": {"classes": classes}}


def write(path: str, kind: str, numbers: Any, batch_size: int, seed: int) -> None:
    writer = open_writer(path, kind)
    for batch in batches(kind, numbers, batch_size, seed):
        writer.insert_batch(**batch)
    writer.close()


def extend(path: str, kind: str, numbers: Any, seed: int) -> None:
    """Add token sequences in bulk, which keeps the layout that the writer chose, in a hundredth of its time."""
    least, most, _ = KINDS[kind]
    random = np.random.default_rng(seed)
    lengths = random.integers(least, most + 1, len(numbers))
    with h5py.File(path, "r+") as root:
        _append(root["inputs"], random.integers(NUM_TOKENS, size=lengths.sum(), dtype=np.int32))
        _append(root["seqLengths"], np.stack([lengths, np.zeros_like(lengths)], axis=1))
        _append(root["seqTags"], np.array(tags_of(numbers), object))
        root.attrs["numSeqs"], root.attrs["numTimesteps"] = len(root["seqTags"]), len(root["inputs"])


def _append(array: h5py.Dataset, rows: Any) -> None:
    old, step = len(array), 1 << 14
    array.resize(old + len(rows), axis=0)
    for first in range(0, len(rows), step):
        array[old + first : old + min(first + step, len(rows))] = rows[first : first + step]


def main(folder: str, kind: str, seqs: int, files: int, bulk: bool = False, shuffled: bool = False, **_: Any) -> None:
    job.provide_returnn_names()
    numbers = np.random.default_rng(0).permutation(seqs) if shuffled else np.arange(seqs)
    # Targets are stored with their padding, so they have the length of the inputs only in batches of one.
    batch_size = 1 if KINDS[kind][2] else 10_000
    for seed, part in enumerate(np.array_split(numbers, files)):
        path = f"{folder}/{seed:04d}.hdf"
        write(path, kind, part[:1] if bulk else part, batch_size, seed)
        if bulk:
            extend(path, kind, part[1:], seed)
    job.report()


if __name__ == "__main__":
    main(**job.parameters())
