"""The log: standard output plus the config's `log` files, filtered by `log_verbosity`."""

import logging
import os
import sys
from collections.abc import Iterable

from returnn_core._errors import UserError

log = logging.getLogger("returnn_core")

# The logging level of each `log_verbosity` from 0 to 5. Warnings always show.
VERBOSITY_LEVELS = (logging.WARNING, 28, 25, logging.INFO, 15, logging.DEBUG)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + super().format(record)


def start_log(files: Iterable[str] = (), verbosity: int = 3) -> None:
    """Send the log to standard output and append it to `files`, in place of wherever it went before."""
    if not 0 <= verbosity < len(VERBOSITY_LEVELS):
        raise UserError(f"log_verbosity is {verbosity}. Use a number from 0 to 5.")
    handlers: list[logging.Handler] = [logging.StreamHandler(sys.stdout)]
    handlers += [_open_log_file(path) for path in files if path != "stdout"]
    for old in log.handlers[:]:
        log.removeHandler(old)
        old.close()
    for handler in handlers:
        handler.setFormatter(_Formatter())
        log.addHandler(handler)
    log.setLevel(VERBOSITY_LEVELS[verbosity])
    log.propagate = False


def log_to_files(message: str) -> None:
    """Record in the log files what the terminal gets another way, such as the error that ends a run."""
    record = log.makeRecord(log.name, logging.ERROR, "", 0, "%s", (message,), None)
    for handler in log.handlers:
        if isinstance(handler, logging.FileHandler):
            handler.handle(record)


def _open_log_file(path: str) -> logging.Handler:
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        return logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UserError(f"Cannot write the log file {path}: {error.strerror}. Change the key 'log'.") from None
