"""Opens HDF files and reads one shuffled epoch as padded batches."""

import resource
from typing import Any

import numpy as np

from benchmarks.workloads import datasets, job
from benchmarks.workloads.readers import reader


def main(
    data: list[str],
    batch_size: int,
    max_seqs: int | None = None,
    files: int | None = None,
    open_files: int | None = None,
    **_: Any,
) -> None:
    if open_files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    source, tags, values = reader(batched=True), job.Digest(), job.Digest()
    before, clock = job.memory(), job.Clock()
    source.open(datasets.hdf(datasets.hdf_files(data[0])[:files], seq_ordering="random"))
    source.begin(1)
    for batch_tags, arrays in source.batches(batch_size, max_seqs):
        tags.add_tags(batch_tags)
        values.add_array(np.asarray(arrays["data"])[:, -1])  # The last frame shows the values and the padding.
    times, growth = clock.read(), job.memory("VmHWM") - before
    per_seq = {"cpu_per_seq": times["cpu"] / tags.count, "bytes_per_seq": growth / tags.count}
    job.report(**times, **per_seq, tags=str(tags), values=str(values))


if __name__ == "__main__":
    main(**job.parameters())
