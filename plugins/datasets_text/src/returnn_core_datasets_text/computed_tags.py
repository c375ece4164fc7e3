"""Tags that follow from the corpus index."""

from collections.abc import Callable, Iterator, Sequence
from typing import overload

import numpy as np

from returnn_core.kit import Indices

_BLOCK = 1 << 16


class ComputedTags(Sequence[str]):
    """Takes no memory, however large the corpus. `take` gives the tags at an array of indices."""

    def __init__(self, count: int, take: Callable[[Indices], list[str]]) -> None:
        self._count = count
        self.take = take

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return self.take(np.arange(*index.indices(self._count)))
        return self.take(np.array([range(self._count)[index]]))[0]

    def __iter__(self) -> Iterator[str]:
        for first in range(0, self._count, _BLOCK):
            yield from self[first : first + _BLOCK]


def numbered_tags(prefix: str, indices: Indices) -> list[str]:
    return [f"{prefix}{index}" for index in indices.tolist()]
