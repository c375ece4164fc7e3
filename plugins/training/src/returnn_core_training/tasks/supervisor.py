"""`use_train_proc_manager`: runs the command line again as a child, and restarts it while it makes progress."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

from returnn_core.kit import log
from returnn_core_training.checkpoints import CheckpointStore
from returnn_core_training.job import Job
from returnn_core_training.process.stopping import RELAY_SIGNAL, STOP_SIGNALS, StopRequest, handling

_LIFELINE_VARIABLE = "RETURNN_CORE_SUPERVISOR_PIPE"
_STOPPED_ON_REQUEST = [128 + number for number in STOP_SIGNALS]


def is_wanted(job: Job) -> bool:
    is_supervised = _LIFELINE_VARIABLE in os.environ
    if not job.general.use_train_proc_manager or job.start.start_epoch is not None or is_supervised:
        return False
    if job.config.is_run_from_python:  # The child would be the whole script or notebook once more.
        log.warning("use_train_proc_manager has no effect in returnn_core.run.")
        return False
    return True


def supervise(store: CheckpointStore, has_ended: Callable[[], bool]) -> int:
    stop = StopRequest()
    while True:
        before = store.newest()
        status = _run_child(stop)
        if status and stop.signal:
            return 128 + stop.signal
        newest = store.newest()
        has_advanced = newest is not None and (before is None or newest > before)
        is_stopped = stop.signal or status in _STOPPED_ON_REQUEST
        is_done = status == 0 and has_ended()  # A config may also exit with 0 earlier, to get a fresh process.
        if is_stopped or is_done or not has_advanced:
            if status >= 0:
                return status
            return 128 - status
        log.warning("The training ended with status %d after saving %s. Starting it again.", status, newest)


def _run_child(stop: StopRequest) -> int:
    lifeline, held_open = os.pipe()
    try:
        command = [sys.executable, *sys.orig_argv[1:]]
        environment = {**os.environ, _LIFELINE_VARIABLE: str(lifeline)}
        child = subprocess.Popen(command, env=environment, pass_fds=[lifeline])

        def relay(number: int, _frame: Any) -> None:
            is_second = stop.note_signal(number)
            child.send_signal(signal.SIGKILL if is_second else RELAY_SIGNAL)

        with handling(STOP_SIGNALS, relay):
            return child.wait()
    finally:
        os.close(lifeline)
        os.close(held_open)


def follow_supervisor() -> None:
    """In a supervised process: die with the supervisor, whose end of the pipe closes however it dies."""
    lifeline = os.environ.pop(_LIFELINE_VARIABLE, None)
    if lifeline is None:
        return

    def wait_for_end() -> None:
        os.read(int(lifeline), 1)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=wait_for_end, name="supervisor-lifeline", daemon=True).start()
