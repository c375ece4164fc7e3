"""The floor for a training step: torch alone, on the same batches, which are in memory before the clock starts."""

from typing import Any

import torch

from benchmarks.workloads import datasets, job, make_hdf, models
from benchmarks.workloads.stopwatch import Stopwatch
from returnn_core import open_dataset
from returnn_core.kit import Batching, iter_batches


def main(data: list[str], kind: str, model: str, batch_size: int, max_seqs: int, device: str = "cpu", **_: Any) -> None:
    with open_dataset(datasets.hdf(datasets.hdf_files(data[0]), seq_ordering="random")) as dataset:
        batches = list(iter_batches(dataset.epoch(1), Batching(batch_size=batch_size, max_seqs=max_seqs)))
    network = models.MODELS[model](make_hdf.KINDS[kind][2]).to(device)
    optimizer, stopwatch = torch.optim.SGD(network.parameters(), models.LEARNING_RATE), Stopwatch()
    for batch in batches:
        stopwatch.step_begins(batch.tags)
        optimizer.zero_grad()
        network.loss(*(torch.from_numpy(batch.data[key]).to(device) for key in ("data", "classes"))).backward()
        optimizer.step()
    stopwatch.report()


if __name__ == "__main__":
    main(**job.parameters())
