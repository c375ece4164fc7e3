"""The log: standard output plus the config's `log` files, filtered by `log_verbosity`."""

import logging
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TextIO

from returnn_core._errors import UserError

log = logging.getLogger("returnn_core")

# The logging level of each `log_verbosity` from 0 to 5. Warnings always show.
VERBOSITY_LEVELS = (logging.WARNING, 28, 25, logging.INFO, 15, logging.DEBUG)

open_bars: list[Any] = []  # The progress bars on the terminal, which a log line must not be printed into.


class _Losable(logging.Handler):
    """A full disk or a closed pipe under the log must not end a run, nor print a traceback for each line."""

    _has_failed = False

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(error := sys.exception(), OSError):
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
        if bars := open_bars[:]:
            bars[0].write(self.format(record), file=self.stream)
        else:
            super().emit(record)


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
