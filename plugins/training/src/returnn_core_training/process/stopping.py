"""Signals that ask a training to save and stop."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar

from returnn_core.kit import log

T = TypeVar("T")

STACK_DUMP_SIGNAL = signal.SIGURG  # Processes ignore it by default, so it is safe to send to any of them.

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP)
RELAY_SIGNAL = signal.SIGUSR2  # How a supervisor passes a request on. It never counts as a second signal.
_ECHO_SECONDS = 0.05  # `timeout` and some shells signal both the process and its group.
_STRAGGLER_SECONDS = 0.25  # A scheduler signals the processes of a job one after the other.


class Stopped(Exception):
    """Ends a task early, with everything saved that can be."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.status = 128 + number


def stop_for(number: int | None) -> None:
    """Raises `Stopped` if there is a signal. Save before calling it."""
    if number:
        stopped = Stopped(number)
        log.warning("The run is %s.", stopped)
        raise stopped


class StopRequest:
    """Remembers that a stop was asked for. A loop looks at `signal` between its steps."""

    def __init__(self, echo_seconds: float = _ECHO_SECONDS) -> None:
        self._echo_seconds = echo_seconds
        self.signal: int | None = None
        self.has_cut_work_short = False  # See `excusing_errors`.
        self._signalled_at: float | None = None

    def request(self, number: int = signal.SIGINT) -> None:
        """Asks for a stop from within the process, as that signal would."""
        self.signal = self.signal or number

    def note_signal(self, number: int) -> bool:
        """Takes note of a signal. Returns whether the sender has asked before, and so wants no more waiting."""
        if self._signalled_at is None:
            self.signal = number
            self._signalled_at = time.monotonic()
            return False
        if number == signal.SIGHUP:  # A closed terminal sends it twice: through the shell, and through the kernel.
            return False
        return time.monotonic() - self._signalled_at > self._echo_seconds

    @contextmanager
    def excusing_errors(self) -> Iterator[None]:
        """An error that comes with a stop signal only ends the block, and sets `has_cut_work_short`.

        The signal may also have reached a program that a callback runs, such as sox. The training can still save.
        """
        try:
            yield
        except Exception as error:
            if not self.signal:
                time.sleep(_STRAGGLER_SECONDS)
            if not self.signal:
                raise
            self.has_cut_work_short = True
            log.warning("This error came with the stop, which has probably caused it: %r", error)

    def until_cut_short(self, items: Iterator[T]) -> Iterator[T]:
        """The items, up to an error that is excused."""
        with self.excusing_errors():
            yield from items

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
            elif self.note_signal(number):
                os._exit(128 + number)
            elif is_first:
                with suppress(OSError):  # Not through the log, whose buffer the handler may have interrupted.
                    os.write(2, b"Stopping after this step. A second signal stops at once, without saving.\n")

        with handling((*STOP_SIGNALS, RELAY_SIGNAL), on_signal):
            yield


def exiting_on_signals() -> AbstractContextManager[None]:
    """Gives the documented exit status in place of death by the signal. SIGINT has it anyway."""
    return handling((signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP), lambda number, _frame: os._exit(128 + number))


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    previous = {}
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # Under nohup, the run is meant to outlive its terminal.
        numbers = [number for number in numbers if number != signal.SIGHUP]
    if threading.current_thread() is threading.main_thread():  # No other may set a handler.
        previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)
