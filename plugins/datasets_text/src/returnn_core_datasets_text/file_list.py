"""Several files as one corpus."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from returnn_core.kit import FilePath, Indices

Paths: TypeAlias = FilePath | Sequence[FilePath]
_Item = TypeVar("_Item")


def listed(paths: Paths) -> list[FilePath]:
    """One path or several as a list."""
    if isinstance(paths, str | os.PathLike) or not isinstance(paths, Sequence):
        return [paths]
    return list(paths)


class Numbering:
    """Numbers the sequences of several files through, given how many each has."""

    def __init__(self, counts: Iterable[int]) -> None:
        self._firsts = np.cumsum([0, *counts])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def gather(self, indices: Indices, read: Callable[[int, Indices], list[_Item]]) -> list[_Item]:
        """The items at `indices`, from one call of `read(file number, indices in that file)` for each file."""
        if len(self._firsts) == 2:
            return read(0, indices)
        numbers = np.searchsorted(self._firsts, indices, "right") - 1
        items: list[Any] = [None] * len(indices)
        for number in np.unique(numbers).tolist():
            slots = np.flatnonzero(numbers == number)
            found = read(number, indices[slots] - self._firsts[number])
            for slot, item in zip(slots.tolist(), found, strict=True):
                items[slot] = item
        return items
