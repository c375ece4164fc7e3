"""`use_train_proc_manager`: runs the command line again as a child, and restarts it while it makes progress."""

import os
import signal
import subprocess
import sys
import threading
from typing import Any

from returnn_core import Config
from returnn_core.kit import log
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.store import Store
from returnn_core_engine_torch.distributed.options import is_distributed
from returnn_core_engine_torch.process.stopping import RELAY_SIGNAL, STOP_SIGNALS, StopRequest, handling

_LIFELINE_VARIABLE = "RETURNN_CORE_SUPERVISOR_PIPE"
_STOPPED_ON_REQUEST = [128 + number for number in STOP_SIGNALS]


def is_wanted(config: Config) -> bool:
    return (
        config.is_true("use_train_proc_manager")
        and not is_distributed(config)  # torchrun restarts ranks.
        and _LIFELINE_VARIABLE not in os.environ
        and config.value("start_epoch", "auto") == "auto"
        and config.value("model", None) is not None
    )


def supervise(config: Config) -> int:
    store, stop = Store(config.value("model", "")), StopRequest()
    final = store.unit(settings.count(config, "num_epochs", 5))
    while True:
        before = store.newest()
        status = _run_child(stop)
        if status and stop.signal:
            return 128 + stop.signal
        newest = store.newest()
        has_advanced = newest is not None and (before is None or newest > before)
        # A config may also exit with 0 before the end, to get a fresh process.
        if not has_advanced or stop.signal or status in _STOPPED_ON_REQUEST or (status == 0 and final.is_whole()):
            return status if status >= 0 else 128 - status
        log.warning("The training ended with status %d after saving %s. Starting it again.", status, newest)


def _run_child(stop: StopRequest) -> int:
    lifeline, held_open = os.pipe()
    try:
        command, environment = [sys.executable, *sys.orig_argv[1:]], {**os.environ, _LIFELINE_VARIABLE: str(lifeline)}
        child = subprocess.Popen(command, env=environment, pass_fds=[lifeline])

        def relay(number: int, _frame: Any) -> None:
            child.send_signal(signal.SIGKILL if stop.is_second(number) else RELAY_SIGNAL)

        with handling(STOP_SIGNALS, relay):
            return child.wait()
    finally:
        os.close(lifeline)
        os.close(held_open)


def follow_supervisor() -> None:
    """In a supervised process: die with the supervisor, whose end of the pipe closes however it dies."""
    if (lifeline := os.environ.pop(_LIFELINE_VARIABLE, None)) is None:
        return

    def wait_for_end() -> None:
        os.read(int(lifeline), 1)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=wait_for_end, name="supervisor-lifeline", daemon=True).start()
