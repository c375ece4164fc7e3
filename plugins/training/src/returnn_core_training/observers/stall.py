"""`stall_report_minutes`: after a long silence, shows where every thread and child process stands."""

import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from returnn_core import Config
from returnn_core.kit import log
from returnn_core_training.job import MonitoringKeys
from returnn_core_training.observers.interface import Observer, Pass, Run, Step
from returnn_core_training.process import STACK_DUMP_SIGNAL


def observe(config: Config) -> Observer | None:
    minutes = MonitoringKeys.parse(config).stall_report_minutes  # Now, as building the model may stall too.
    if minutes:
        return _StallWatch(60 * minutes)
    return None


class _StallWatch(Observer):
    def __init__(self, patience: float) -> None:
        self._patience, self._last_sign = patience, time.monotonic()
        self._describe_waiting: Callable[[], str] = str
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="stall-watch", daemon=True)
        self._thread.start()

    def run_started(self, run: Run) -> None:
        self._describe_waiting = run.describe_waiting

    def pass_started(self, current: Pass) -> None:
        self._last_sign = time.monotonic()

    def step_ended(self, current: Pass, step: Step) -> None:
        self._last_sign = time.monotonic()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _watch(self) -> None:
        reported = 0.0
        while not self._closed.wait(self._patience / 4):
            now, since = time.monotonic(), self._last_sign
            if now - since > max(self._patience, 2 * (reported - since)):  # The pauses between reports double.
                reported = now
                _report(now - since, self._describe_waiting())


def _report(seconds: float, waiting: str) -> None:
    import psutil

    names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks = "".join(
        f"Thread {names.get(ident, ident)}:\n{''.join(traceback.format_stack(frame))}"
        for ident, frame in sys._current_frames().items()
        if ident != threading.get_ident()
    )
    sentences = [
        f"No step has ended for {seconds:.0f} s.",
        waiting,
        "Data workers print their stacks to standard error.",
    ]
    log.warning("%s\n%s", " ".join(filter(None, sentences)), stacks)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.send_signal(STACK_DUMP_SIGNAL)
