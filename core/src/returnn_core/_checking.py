"""The mode in which data is examined, not used: nothing is copied that can be read in place, and faults add up."""

import math
import operator
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from returnn_core._errors import BadSequenceError, UserError, try_each

_VARIABLE = "RETURNN_CORE_CHECKING"  # In the environment, so that worker processes follow. Holds the download limit.

bad_sequence_listeners: list[Callable[[str], None]] = []


class DownloadLimitError(Exception):
    """Going on would download more than the check allows. This is no fault of the data."""


@contextmanager
def checking(on_bad_sequence: Callable[[str], None], download_limit: float = math.inf) -> Iterator[None]:
    """Within the block, a sequence beyond `skip_bad_seqs` is reported to `on_bad_sequence` and ends no epoch."""
    os.environ[_VARIABLE] = str(download_limit)
    bad_sequence_listeners.append(on_bad_sequence)
    try:
        yield
    finally:
        bad_sequence_listeners.remove(on_bad_sequence)
        os.environ.pop(_VARIABLE, None)


def is_checking() -> bool:
    """Whether a dataset should take the time to find all its faults."""
    return _VARIABLE in os.environ


@contextmanager
def also_checking(later: Callable[[], object]) -> Iterator[None]:
    """If the block fails during a check, `later` is tried all the same, and the error names the faults of both."""
    try:
        yield
    except UserError as error:
        first = error

        def fail() -> None:
            raise first

        steps: list[Callable[[], object]] = [fail, later] if is_checking() else [fail]
        try_each(operator.call, steps)


def download_limit() -> float:
    """In bytes."""
    return float(os.environ.get(_VARIABLE, math.inf))


def report_bad_sequence(place: str, error: BadSequenceError) -> bool:
    """Says whether a check has taken note of it."""
    for listener in bad_sequence_listeners:
        listener(f"{place}: {error}")
    return bool(bad_sequence_listeners)
