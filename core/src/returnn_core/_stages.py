"""Where the data path spends its time. Marking a stage costs one call unless `returnn-core profile` is recording."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import attrs

T = TypeVar("T")

_UNRECORDED = nullcontext()
_END: Any = object()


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
        if (ending := thread.stage) is not None:
            with self._lock:
                self.times[ending].cpu_seconds += now[0] - thread.since[0]
                self.times[ending].seconds += now[1] - thread.since[1]
        thread.stage, thread.since = name, now
        return ending


_recording: _Recording | None = None


def stage(name: str) -> AbstractContextManager[None]:
    """Count the block's time under `name`, apart from that of the stages within it. Do not `yield` inside the block."""
    return _UNRECORDED if _recording is None else _recording.stage(name)


def staged(name: str, items: Iterable[T]) -> Iterable[T]:
    """`items`, with the time that it takes to get each counted under `name`."""
    return items if _recording is None else _staged(name, iter(items))


def _staged(name: str, items: Iterator[T]) -> Iterator[T]:
    while True:
        with stage(name):
            item = next(items, _END)
        if item is _END:
            return
        yield item


@contextmanager
def recording_stages() -> Iterator[dict[str, StageTime]]:
    """The dict gets the times of all threads when the block ends."""
    global _recording
    _recording = recording = _Recording()
    times: dict[str, StageTime] = {}
    try:
        yield times
    finally:
        _recording = None
        times.update(recording.times)
