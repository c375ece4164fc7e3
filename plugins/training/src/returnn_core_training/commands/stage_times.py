"""The time that the data path spends in each of its marked stages."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from returnn_core.kit import watching_stages


@attrs.define
class StageTime:
    """Summed over threads."""

    cpu_seconds: float = 0.0
    seconds: float = 0.0


class _ThreadState(threading.local):
    stage: str | None = None
    since = (0.0, 0.0)


class _Recording:
    def __init__(self) -> None:
        self.times: defaultdict[str, StageTime] = defaultdict(StageTime)
        self._thread, self._lock = _ThreadState(), threading.Lock()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        outer = self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    def _switch(self, name: str | None) -> str | None:
        thread, now = self._thread, (time.thread_time(), time.perf_counter())
        ending = thread.stage
        if ending is not None:
            with self._lock:
                self.times[ending].cpu_seconds += now[0] - thread.since[0]
                self.times[ending].seconds += now[1] - thread.since[1]
        thread.stage, thread.since = name, now
        return ending


@contextmanager
def recording_stages() -> Iterator[dict[str, StageTime]]:
    """The dict gets the times of all threads when the block ends."""
    recording = _Recording()
    times: dict[str, StageTime] = {}
    try:
        with watching_stages(recording.stage):
            yield times
    finally:
        times.update(recording.times)
