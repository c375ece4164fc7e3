"""`watch_memory`: logs the memory of the process tree whenever it has changed noticeably."""

import threading
from contextlib import suppress

from returnn_core import Config
from returnn_core.kit import log
from returnn_core_training.job import MonitoringKeys
from returnn_core_training.observers.interface import Observer

_POLL_SECONDS = 5
_NOTICEABLE_SHARE = 0.05


def observe(config: Config) -> Observer | None:
    if MonitoringKeys.parse(config).watch_memory:
        return MemoryWatch()
    return None


class MemoryWatch(Observer):
    """Logs the resident memory of this process and its children, from now until `close`."""

    def __init__(self) -> None:
        self._closed = threading.Event()
        self._reported = 0
        self._report()
        self._thread = threading.Thread(target=self._watch, name="memory-watch", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            self._report()

    def _report(self) -> None:
        import psutil

        main, resident = psutil.Process(), {}
        for process in [main, *main.children(recursive=True)]:
            with suppress(psutil.Error):
                resident[f"{process.name()} ({process.pid})"] = process.memory_info().rss
        total = sum(resident.values())
        if abs(total - self._reported) > _NOTICEABLE_SHARE * self._reported:
            self._reported = total
            each = ", ".join(f"{name} {size / 2**20:.0f} MiB" for name, size in resident.items())
            log.info("Resident memory: %.0f MiB in all; %s", total / 2**20, each)
