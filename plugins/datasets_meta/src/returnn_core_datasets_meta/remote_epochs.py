"""Epochs that live in worker processes."""

import zlib
from collections.abc import Callable, Collection, Mapping
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from returnn_core import Dataset, Seq
from returnn_core.kit import Array, Batch, Epoch, IndexedEpoch, Indices, Numbered, StreamEpoch, pad
from returnn_core_datasets_meta.isolation.generators import own_generators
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
    def __init__(
        self, dataset: Dataset, number: int, size: int, call: Callable[[Any], Any], workers: int, seeds_reads: bool
    ) -> None:
        """`call(function)` applies the function to the real epoch, in one of `workers` processes.

        With `seeds_reads`, the global generators are seeded for each sequence.
        """
        super().__init__(dataset, number, size)
        self._call, self._workers, self._seeds_reads = call, workers, seeds_reads
        self.min_threads = workers + 1  # One more has the next request ready.

    def read(self, positions: Indices) -> list[Seq]:
        if self._seeds_reads:
            return list(self._call(partial(_read_seeded, positions)))
        return list(self._call(methodcaller("read", positions)))

    def tags(self, positions: Indices) -> list[str]:
        return list(self._call(methodcaller("tags", positions)))

    def lengths(self) -> Mapping[str, Array]:
        return dict(self._call(_lengths))

    def read_padded(self, positions: Indices, keys: Collection[str]) -> Batch:
        if self._seeds_reads:
            return pad(self.read(positions), keys)
        batch: Batch = self._call(methodcaller("read_padded", positions, list(keys)))
        return batch

    def complete_frac(self, position: int, seq: Seq | None = None) -> float | None:
        """As in RETURNN, this is the progress of a worker that reads every W-th sequence."""
        done, worker = divmod(position, self._workers)
        return (done + 1) / len(range(worker, len(self), self._workers))


def remote_stream(dataset: Dataset, number: int, size: int | None, epoch: Remote, ahead: int) -> Epoch:
    def produce(start: int, threads: int | None) -> Numbered:
        return fetch(epoch.create(_blocks, start), ahead)

    return StreamEpoch(dataset, number, produce, size)


# These run in the workers.


def _read_seeded(positions: Indices, epoch: IndexedEpoch) -> list[Seq]:
    options, seqs = epoch.dataset.options, []
    for position in positions.tolist():
        identity = f"{options.seed(epoch.number)} {epoch.number} {options.shard_index} {position}"
        with own_generators(zlib.crc32(identity.encode())):
            seqs += epoch.read(np.array([position]))
    return seqs


def _lengths(epoch: IndexedEpoch) -> dict[str, Array]:
    return dict(epoch.lengths())


def _blocks(epoch: Epoch, start: int) -> Any:
    return in_blocks(epoch.numbered(start, threads=0))
