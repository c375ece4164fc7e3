"""The main program of a worker process."""

import ctypes
import faulthandler
import logging
import os
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import Any

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import get_registry, log
from returnn_core_datasets_meta.workers.messages import (
    GROUP_SIGNALS,
    Call,
    Channel,
    Failure,
    InputRequest,
    Kept,
    Reply,
)
from returnn_core_datasets_meta.workers.shipping import PackedConfig, install_global_config

_PR_SET_PDEATHSIG = 1
_ORPHAN_CHECK_SECONDS = 0.5

_channel: Channel
_is_worker = False


class _LogForParent(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.records: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.records.append((record.levelno, self.format(record)))

    def take(self) -> list[tuple[int, str]]:
        records, self.records = self.records, []
        return records


def set_up(config: PackedConfig | None, log_level: int) -> None:
    """The first call. Nothing of the user's is unpickled before it."""
    log.setLevel(log_level)
    get_registry().set_up_process()
    if config is not None:
        install_global_config(config)


def is_worker() -> bool:
    """Whether this process only reads data. No training step then shares its global state."""
    return _is_worker


def request_input() -> Any:
    """Ask the parent for more, in the middle of a call."""
    _channel.send(InputRequest())
    return _channel.receive()


def main(descriptor: int) -> None:
    global _channel, _is_worker
    _is_worker = True
    _depend_on_parent()
    faulthandler.enable()
    os.set_inheritable(descriptor, False)
    _channel, records = Channel(socket.socket(fileno=descriptor)), _LogForParent()
    log.addHandler(records)
    log.propagate = False
    kept: dict[int, Any] = {}
    with suppress(ConnectionError):  # Hanging up is how the parent asks us to end.
        while True:
            result, failure = _serve(_channel.receive(), kept)
            try:
                _channel.send(Reply(result, failure, records.take()))
            except ConnectionError:
                raise
            except Exception:  # The result cannot be pickled.
                _channel.send(Reply(None, Failure(None, traceback.format_exc()), []))
    for held in reversed(kept.values()):
        if hasattr(held, "close"):
            held.close()


def _serve(call: Call, kept: dict[int, Any]) -> tuple[Any, Failure | None]:
    try:
        for number in call.forget:
            kept.pop(number, None)
        result = call.function(*(kept[item.number] if isinstance(item, Kept) else item for item in call.arguments))
    except BadSequenceError as error:
        return None, Failure(BadSequenceError, str(error))
    except UserError as error:
        return None, Failure(UserError, str(error))
    except BaseException:
        return None, Failure(None, traceback.format_exc())
    if call.keep_as is None:
        return result, None
    kept[call.keep_as] = result
    return None, None


def _depend_on_parent() -> None:
    for number in GROUP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, GROUP_SIGNALS)
    # The kernel's way works even while a callback holds the interpreter lock.
    if sys.platform != "linux" or ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0) != 0:
        threading.Thread(target=_exit_when_orphaned, args=[os.getppid()], daemon=True).start()


def _exit_when_orphaned(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_ORPHAN_CHECK_SECONDS)
    os._exit(1)
