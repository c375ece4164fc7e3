"""Watches the memory over 50 sub-epochs of DistributeFilesDataset with the file cache."""

import os
from typing import Any

from benchmarks.workloads import datasets, job
from benchmarks.workloads.readers import reader

_SUB_EPOCHS, _SETTLED = 50, 10


def main(data: list[str], **_: Any) -> None:
    from returnn_core import Config
    from returnn_core.kit import set_global_config

    set_global_config(Config({"file_cache_opts": {"cache_directory": os.path.abspath("cache")}}))
    source, memory = reader(), []
    source.open(datasets.distributed(data[0], _SUB_EPOCHS))
    for epoch in range(1, _SUB_EPOCHS + 1):
        source.begin(epoch)
        sum(1 for _ in source.batches(10_000, 200))
        memory.append(job.memory())
    job.report(memory_ratio=max(memory[-_SETTLED:]) / max(memory[:_SETTLED]))


if __name__ == "__main__":
    main(**job.parameters())
