"""Epochs that live in worker processes."""

import zlib
from collections.abc import Callable, Collection, Mapping
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from returnn_core import Dataset, Seq
from returnn_core.kit import Array, Batch, Epoch, IndexedEpoch, Indices
from returnn_core_datasets_meta.streams import Numbered, NumberedStream
from returnn_core_datasets_meta.workers.pool import fetch, in_blocks
from returnn_core_datasets_meta.workers.process import Remote


class Outline(NamedTuple):
    """What the parent needs to know of an epoch, and can compare between workers."""

    indexed: bool
    size: int | None
    checksum: int | None  # Of the corpus indices, if they are known.

    @classmethod
    def of(cls, epoch: Epoch) -> "Outline":
        checksum = None if epoch.indices is None else zlib.crc32(np.ascontiguousarray(epoch.indices).data)
        return cls(isinstance(epoch, IndexedEpoch), epoch.size, checksum)


class RemoteEpoch(IndexedEpoch):
    def __init__(self, dataset: Dataset, number: int, size: int, call: Callable[[Any], Any], readers: int) -> None:
        """`call(function)` applies the function to the real epoch."""
        super().__init__(dataset, number, size)
        self._call, self.min_threads = call, readers

    def read(self, positions: Indices) -> list[Seq]:
        return list(self._call(methodcaller("read", positions)))

    def tags(self, positions: Indices) -> list[str]:
        return list(self._call(methodcaller("tags", positions)))

    def lengths(self) -> Mapping[str, Array]:
        return dict(self._call(_lengths))

    def read_padded(self, positions: Indices, keys: Collection[str]) -> Batch:
        batch: Batch = self._call(methodcaller("read_padded", positions, list(keys)))
        return batch


class RemoteStream(NumberedStream):
    def __init__(self, dataset: Dataset, number: int, size: int | None, epoch: Remote, ahead: int) -> None:
        super().__init__(dataset, number, size)
        self._epoch, self._ahead = epoch, ahead

    def produce(self, start: int, threads: int | None) -> Numbered:
        return fetch(self._epoch.create(_blocks, start), self._ahead)


def _lengths(epoch: IndexedEpoch) -> dict[str, Array]:
    return dict(epoch.lengths())


def _blocks(epoch: Epoch, start: int) -> Any:
    return in_blocks(epoch.numbered(start, threads=0))
