"""Collecting faults and warnings, so that one does not hide the next."""

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from returnn_core import UserError
from returnn_core.kit import DownloadLimitError, log
from returnn_core_training.process import users_frames

T = TypeVar("T")


class Findings:
    """The faults and warnings of a check, each once and in the order in which they were found."""

    def __init__(self) -> None:
        self.faults: dict[str, None] = {}  # Sets that keep their order.
        self.warnings: dict[str, None] = {}

    def fault(self, message: str) -> None:
        """Notes something that would end a run."""
        self.faults[message] = None

    def warn(self, message: str) -> None:
        """Notes something that a run would go on with."""
        self.warnings[message] = None

    def fault_unless_known(self, place: str, error: UserError) -> None:
        """Notes the error with its place, unless the very same one was met at another place."""
        if not any(fault.endswith(str(error)) for fault in self.faults):
            self.fault(f"{place}: {error}")

    def attempt(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T | None:
        """The result, or None if the call fails, whose error then becomes a fault."""
        try:
            return function(*arguments, **keywords)
        except DownloadLimitError:
            self.warn("Some files behind URLs are not read, as that takes long. --deep downloads them all.")
        except (Exception, SystemExit) as error:
            for message in _messages(error):
                self.fault(message)
        return None

    @contextmanager
    def taking_the_log(self) -> Iterator[None]:
        """Its warnings become findings. Of the rest, only progress is printed."""

        def take(record: logging.LogRecord) -> bool:
            if record.levelno >= logging.WARNING:
                self.warn(record.getMessage())
            return hasattr(record, "is_progress")

        log.addFilter(take)
        try:
            yield
        finally:
            log.removeFilter(take)


def _messages(error: BaseException) -> tuple[str, ...]:
    if isinstance(error, UserError):
        return error.parts or (str(error),)
    if isinstance(error, SyntaxError):
        return (f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}",)
    frame = (users_frames(error) or traceback.extract_tb(error.__traceback__))[-1]
    return (f"{frame.filename}, line {frame.lineno}, in {frame.name}: {type(error).__name__}: {error}",)
