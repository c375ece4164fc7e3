"""Collecting faults and warnings, so that one does not hide the next."""

import logging
import os
import re
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from returnn_core import Config, UserError
from returnn_core.kit import DownloadLimitError, get_registry, log

T = TypeVar("T")

# What takes the place of a faulty key. Any other is removed.
_STAND_INS = {"batch_size": None, "learning_rate": 1.0, "learning_rates": [1.0], "optimizer": {"class": "sgd"}}
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")


class Findings:
    def __init__(self) -> None:
        self.faults: dict[str, None] = {}  # Sets that keep their order.
        self.warnings: dict[str, None] = {}
        self._warnings_are_faults = False

    def fault(self, message: str) -> None:
        self.faults[message] = None

    def warn(self, message: str) -> None:
        (self.faults if self._warnings_are_faults else self.warnings)[message] = None

    def attempt(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T | None:
        """The result, or None if the call fails."""
        try:
            return function(*arguments, **keywords)
        except DownloadLimitError:
            self.warn("Some files behind URLs are not read, as that takes long. --deep downloads them all.")
        except (Exception, SystemExit) as error:
            for message in _messages(error):
                self.fault(message)
        return None

    def attempt_each_key(self, build: Callable[[Config], T], config: Config) -> T | None:
        """`build` stops at the first faulty key. That key is taken out of `config`, and `build` goes again."""
        replaceable = {key for key in get_registry().config_keys() if "_" in key and config.has(key)}
        replaceable |= {*_STAND_INS, "chunking"}
        while True:
            try:
                return build(config)
            except Exception as error:
                self.faults |= dict.fromkeys(_messages(error))
                named = [word for word in re.findall(r"\w+", str(error)) if word in replaceable]
                if not named or not isinstance(error, UserError):
                    return None
            replaceable.remove(key := named[0])
            config.set(key, _STAND_INS.get(key))
            if key not in _STAND_INS:
                del config.typed_dict[key]

    @contextmanager
    def strictly(self) -> Iterator[None]:
        """Warnings from the block are faults."""
        self._warnings_are_faults = True
        try:
            yield
        finally:
            self._warnings_are_faults = False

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
    frames = traceback.extract_tb(error.__traceback__)
    frame = ([frame for frame in frames if _is_users(frame.filename)] or frames)[-1]
    return (f"{frame.filename}, line {frame.lineno}, in {frame.name}: {type(error).__name__}: {error}",)


def _is_users(filename: str) -> bool:
    folders = filename.split(os.sep)[:-1]
    return not filename.startswith(_LIBRARIES) and not any(name.startswith("returnn_core") for name in folders)
