"""From parquet files in place to shuffled, padded batches of samples. The time includes opening them."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import soundfile

from benchmarks.workloads import job
from benchmarks.workloads.make_audio import RATE

_BATCH_SEQS = 16
_SHUFFLE_BUFFER = 100

Batches = Iterable[tuple[list[str], int]]  # The tags of each batch, and its samples without the padding.


def with_us(files: list[str]) -> Batches:
    from returnn_core import kit, open_dataset

    kit.get_registry().load("datasets", "ParquetDataset")
    audio = {"features": "raw", "peak_normalization": False}
    spec = {"class": "ParquetDataset", "path": files, "audio": audio, "targets": None, "seq_ordering": "random"}

    def batches() -> Iterator[tuple[list[str], int]]:
        with open_dataset(spec) as dataset:
            for batch in kit.iter_batches(dataset.epoch(1), kit.Batching(batch_size=10**9, max_seqs=_BATCH_SEQS)):
                yield batch.tags, int(batch.lengths["data"].sum())

    return batches()


def with_library(files: list[str], workers: int) -> Batches:
    """Streaming is its way to read in place. soundfile decodes, as it does for us."""
    import datasets
    import torch

    datasets.config.HF_HUB_OFFLINE = True

    def collate(rows: list[Any]) -> tuple[list[str], int, torch.Tensor]:
        samples = [soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")[0] for row in rows]
        padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, samples)), batch_first=True)
        return [row["id"] for row in rows], sum(map(len, samples)), padded

    def batches() -> Iterator[tuple[list[str], int]]:
        rows = datasets.load_dataset("parquet", data_files=files, split="train", streaming=True).decode(False)
        rows = rows.shuffle(seed=0, buffer_size=_SHUFFLE_BUFFER)
        for tags, samples, _ in torch.utils.data.DataLoader(rows, _BATCH_SEQS, collate_fn=collate, num_workers=workers):
            yield tags, samples

    return batches()


def main(data: list[str], workers: int = 0, **_: Any) -> None:
    files = sorted(map(str, Path(data[0]).glob("*.parquet")))
    batches = with_us(files) if job.is_ours() else with_library(files, workers)
    clock = job.Clock()
    results = list(batches)
    seconds = clock.read()["wall"]
    samples = sum(count for _, count in results)
    tags = job.Digest()
    tags.add_tags(sorted(tag for batch_tags, _ in results for tag in batch_tags))
    job.report(wall_speed=samples / RATE / seconds, tags=str(tags), samples=str(samples))


if __name__ == "__main__":
    main(**job.parameters())
