"""Runs another workload with one of the data path's tunings switched off."""

import importlib
from typing import Any

from benchmarks.workloads import job


def main(workload: str, without: str, **parameters: Any) -> None:
    from returnn_core._data import dataset, epoch, prefetch

    module, stand_in = {
        "paced_map": (epoch, prefetch.ordered_map),
        "reuse_freed_memory": (epoch, lambda: None),
        "loosen": (dataset, lambda *_: None),
    }[without]
    getattr(module, without)  # A tuning that has moved must not pass for one that is off.
    setattr(module, without, stand_in)
    importlib.import_module(f"benchmarks.workloads.{workload}").main(**parameters)


if __name__ == "__main__":
    main(**job.parameters())
