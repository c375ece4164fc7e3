"""Writes batches of 20 with `SimpleHDFWriter`."""

from itertools import cycle
from typing import Any

import h5py
import numpy as np

from benchmarks.workloads import job, make_hdf

_BATCH_SIZE = 20
_DISTINCT_BATCHES = 20


def main(kind: str, seqs: int, scale: float, **_: Any) -> None:
    job.provide_returnn_names()
    make_hdf.open_writer("imports.hdf", kind).close()
    contents = list(make_hdf.batches(kind, np.arange(_BATCH_SIZE * _DISTINCT_BATCHES), _BATCH_SIZE, seed=0))
    numbers = np.arange(max(1, round(seqs * scale / _BATCH_SIZE)) * _BATCH_SIZE).reshape(-1, _BATCH_SIZE)
    batches = [batch | {"seq_tag": make_hdf.tags_of(row)} for row, batch in zip(numbers, cycle(contents))]
    clock = job.Clock()
    writer = make_hdf.open_writer("written.hdf", kind)
    for batch in batches:
        writer.insert_batch(**batch)
    writer.close()
    seconds, tags, values = clock.read()["cpu"], job.Digest(), job.Digest()
    with h5py.File("written.hdf") as root:
        tags.add_tags(root["seqTags"].asstr()[:])
        for first in range(0, len(root["inputs"]), 10_000):
            values.add_array(root["inputs"][first : first + 10_000])
    job.report(cpu_per_seq=seconds / numbers.size, tags=str(tags), values=str(values))


if __name__ == "__main__":
    main(**job.parameters())
