"""The log: standard output plus the config's `log` files, filtered by `log_verbosity`."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from returnn_core._errors import UserError

log = logging.getLogger("returnn_core")

# The logging level of each `log_verbosity` from 0 to 5. Warnings always show.
VERBOSITY_LEVELS = (logging.WARNING, 28, 25, logging.INFO, 15, logging.DEBUG)

_bar = ""  # The progress bar on the terminal's last line.


class _Losable(logging.Handler):
    """A full disk or a closed pipe under the log must not end a run, nor print a traceback for each line."""

    _has_failed = False

    def handleError(self, record: logging.LogRecord) -> None:
        error = sys.exception()
        if not isinstance(error, OSError):
            super().handleError(record)
        elif not self._has_failed:
            self._has_failed = True
            place = getattr(self, "baseFilename", "the console")
            with suppress(OSError):
                print(f"warning: Cannot write the log to {place}: {error.strerror}. Lines are lost.", file=sys.stderr)


class _File(_Losable, logging.FileHandler):
    pass


class _Console(_Losable, logging.StreamHandler[TextIO]):
    def emit(self, record: logging.LogRecord) -> None:
        bar = _bar
        show_bar("")
        super().emit(record)
        show_bar(bar)


def show_bar(text: str) -> None:
    """Put `text` on the terminal's last line, in place of the earlier one. The log's lines appear above it."""
    global _bar
    if text or _bar:
        with suppress(OSError):  # The terminal may have been closed.
            print("\r" + text.ljust(len(_bar)), end="" if text else "\r", file=sys.stderr, flush=True)
    _bar = text


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + super().format(record)


def start_log(files: Iterable[str] = (), verbosity: int = 3, console: TextIO | None = None) -> None:
    """Send the log to `console` (standard output) and append it to `files`, in place of wherever it went before."""
    if not 0 <= verbosity < len(VERBOSITY_LEVELS):
        raise UserError(f"log_verbosity is {verbosity}. Use a number from 0 to 5.")
    handlers: list[logging.Handler] = [_Console(console or sys.stdout)]
    handlers += [_open_log_file(path) for path in files if path != "stdout"]
    for old in log.handlers[:]:
        log.removeHandler(old)
        old.close()
    for handler in handlers:
        handler.setFormatter(_Formatter())
        log.addHandler(handler)
    log.setLevel(VERBOSITY_LEVELS[verbosity])
    log.propagate = False


@contextmanager
def own_log() -> Iterator[None]:
    """The block's log goes to standard output. Afterwards its files are closed, and the caller's log is as it was."""
    before = log.handlers, log.level, log.propagate
    log.handlers = []
    start_log()
    try:
        yield
    finally:
        for handler in log.handlers:
            handler.close()
        log.handlers, level, log.propagate = before
        log.setLevel(level)


def log_to_files(message: str, level: int = logging.ERROR) -> None:
    """Record in the log files what the terminal gets another way, such as the error that ends a run."""
    record = log.makeRecord(log.name, level, "", 0, "%s", (message,), None)
    for handler in log.handlers:
        if isinstance(handler, logging.FileHandler):
            handler.handle(record)


def _open_log_file(path: str) -> logging.Handler:
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        return _File(path, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UserError(f"Cannot write the log file {path}: {error.strerror}. Change the key 'log'.") from None
