"""A workload's end of the harness: its parameters, its meters and its report. Peers import this too."""

import json
import os
import time
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

VARIABLE = "BENCHMARK_JOB"


def parameters() -> dict[str, Any]:
    """Besides the workload's own: `side` (whose interpreter this is), `result` (a path), `launched` (a time)."""
    job: dict[str, Any] = json.loads(os.environ[VARIABLE])
    return job


def is_ours() -> bool:
    return bool(parameters()["side"] == "ours")


def provide_returnn_names() -> None:
    if is_ours():
        import returnn_core_compat

        returnn_core_compat.install()


def report(**figures: Any) -> None:
    """Hand over the result. Text values are checks: all sides that report one have to agree on it."""
    path = Path(parameters()["result"])
    peak = memory("VmHWM") + sum(map(_proportional_memory, _process_tree()[1:]))
    path.with_suffix(".partial").write_text(json.dumps({"peak": peak, **figures}))
    path.with_suffix(".partial").replace(path)


class Clock:
    def __init__(self) -> None:
        self._cpu, self._wall = time.process_time(), time.perf_counter()

    def read(self) -> dict[str, float]:
        return {"cpu": time.process_time() - self._cpu, "wall": time.perf_counter() - self._wall}


class Digest:
    """A checksum of what was read, in order."""

    def __init__(self) -> None:
        self.count = self._crc = 0

    def add_tags(self, tags: Iterable[str]) -> None:
        listed = list(tags)
        self.count += len(listed)
        self._crc = zlib.crc32("\n".join([*listed, ""]).encode(), self._crc)

    def add_array(self, array: Any) -> None:
        self.count += len(array)
        self._crc = zlib.crc32(np.ascontiguousarray(array).data, self._crc)

    def __str__(self) -> str:
        return f"{self.count} items, CRC {self._crc:08x}"


def memory(field: str = "VmRSS") -> int:
    """Of this process, in bytes. `VmHWM` is the peak."""
    return _bytes_in("/proc/self/status", field)


def tree_memory() -> int:
    """The proportional set size of this process and its descendants."""
    return sum(map(_proportional_memory, _process_tree()))


def tree_cpu_seconds() -> float:
    """Of this process and its descendants, living or ended."""
    return sum(int(ticks) for pid in _process_tree() for ticks in _status(pid)[11:15]) / os.sysconf("SC_CLK_TCK")


def _process_tree() -> list[int]:
    parents = {int(name): status[1] for name in os.listdir("/proc") if name.isdigit() and (status := _status(name))}
    tree = [os.getpid()]
    for pid in tree:
        tree.extend(child for child, parent in parents.items() if int(parent) == pid)
    return tree


def _status(pid: int | str) -> list[str]:
    """The fields of /proc/PID/stat after the name. None at all if the process has ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return []


def _proportional_memory(pid: int) -> int:
    try:
        return _bytes_in(f"/proc/{pid}/smaps_rollup", "Pss")
    except OSError:
        return 0


def _bytes_in(path: str, field: str) -> int:
    return sum(
        int(line.split()[1]) * 1024 for line in Path(path).read_text().splitlines() if line.startswith(f"{field}:")
    )
