"""Signals that ask a training to save and stop."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
RELAY_SIGNAL = signal.SIGUSR2  # How a supervisor passes a request on. It never counts as a second signal.
_ECHO_SECONDS = 0.05  # `timeout` and some shells signal both the process and its group.


class Stopped(Exception):
    """Ends a task early, with everything saved that can be."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.status = 128 + number


class StopRequest:
    def __init__(self, echo_seconds: float = _ECHO_SECONDS) -> None:
        self._echo_seconds = echo_seconds
        self.signal: int | None = None
        self._signalled_at: float | None = None

    def request(self, number: int = signal.SIGINT) -> None:
        self.signal = self.signal or number

    def is_second(self, number: int) -> bool:
        """Takes note of a signal, and says whether the sender has asked before."""
        first, now = self._signalled_at, time.monotonic()
        if first is None:
            self.signal, self._signalled_at = number, now
        return first is not None and now - first > self._echo_seconds

    @contextmanager
    def listening(self) -> Iterator[None]:
        """In the block, a first stop signal only sets `signal`, and a second ends the process at once."""
        own_process = os.getpid()

        def on_signal(number: int, _frame: Any) -> None:
            if os.getpid() != own_process:  # A fork by the user's code, which expects `terminate()` to work.
                os._exit(128 + number)
            is_first = self._signalled_at is None
            if number == RELAY_SIGNAL:
                self.request(signal.SIGTERM)
            elif self.is_second(number):
                os._exit(128 + number)
            elif is_first:
                with suppress(OSError):  # Not through the log, whose buffer the handler may have interrupted.
                    os.write(2, b"Stopping after this step. A second signal stops at once, without saving.\n")

        with handling((*STOP_SIGNALS, RELAY_SIGNAL), on_signal):
            yield


def exiting_on_signals() -> AbstractContextManager[None]:
    """Gives the documented exit status in place of death by the signal. SIGINT has it anyway."""
    return handling((signal.SIGTERM, signal.SIGUSR1), lambda number, _frame: os._exit(128 + number))


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    may_handle = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if may_handle}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)
