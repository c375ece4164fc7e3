"""Millions of tags in one buffer: their bytes plus nine each, where a list needs about sixty more."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import overload

import numpy as np

from returnn_core._data.source import Indices

_BLOCK = 1 << 16


class PackedStrings(Sequence[str]):
    """An immutable list of strings without NUL characters."""

    def __init__(self, terminated: bytes) -> None:
        """`terminated` is valid UTF-8 with a NUL after each string."""
        self._bytes = terminated
        ends = np.flatnonzero(np.frombuffer(terminated, np.uint8) == 0)
        self._starts = np.concatenate([[0], ends + 1])

    @classmethod
    def of(cls, strings: Iterable[str]) -> "PackedStrings":
        remaining, blocks, count = iter(strings), [], 0
        while block := list(islice(remaining, _BLOCK)):
            blocks.append(("\0".join(block) + "\0").encode())
            count += len(block)
        packed = cls(b"".join(blocks))
        if len(packed) != count:
            raise ValueError("A string contains a NUL character.")
        return packed

    def __len__(self) -> int:
        return len(self._starts) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return self.take(np.arange(*index.indices(len(self))))
        position = range(len(self))[index]
        return self._bytes[self._starts[position] : self._starts[position + 1] - 1].decode()

    def __iter__(self) -> Iterator[str]:
        bounds = [*self._starts[:-1:_BLOCK], self._starts[-1]]
        return chain.from_iterable(self._bytes[a : b - 1].decode().split("\0") for a, b in pairwise(bounds))

    def __eq__(self, other: object) -> bool:
        return self._bytes == other._bytes if isinstance(other, PackedStrings) else NotImplemented

    def take(self, indices: Indices) -> list[str]:
        content, starts, stops = self._bytes, self._starts[indices].tolist(), (self._starts[indices + 1] - 1).tolist()
        return [content[start:stop].decode() for start, stop in zip(starts, stops, strict=True)]
