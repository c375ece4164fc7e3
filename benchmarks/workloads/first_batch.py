"""Times the first batch of MetaDataset over two sets of HDF files."""

from typing import Any

import numpy as np

from benchmarks.workloads import datasets, job
from benchmarks.workloads.readers import reader


def permutation_seconds(size: int) -> float:
    clock = job.Clock()
    np.random.permutation(size)
    return clock.read()["wall"]


def main(data: list[str], files: int | None = None, **_: Any) -> None:
    source, (first, second) = reader(), (datasets.hdf_files(folder)[:files] for folder in data)
    before, clock = job.memory(), job.Clock()
    source.open(datasets.joined(datasets.hdf(first, seq_ordering="random"), datasets.hdf(second)))
    size = source.begin(1)
    next(source.batches(10_000, 200))
    wall, peak = clock.read()["wall"], job.memory("VmHWM")
    permutation = float(np.median([permutation_seconds(size) for _ in range(3)]))
    per_seq = {"wall_per_seq": wall / size, "bytes_per_seq": (peak - before) / size}
    job.report(wall=wall, permutations=wall / permutation, peak=peak, **per_seq)


if __name__ == "__main__":
    main(**job.parameters())
