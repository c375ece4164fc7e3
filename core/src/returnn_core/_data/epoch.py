"""One epoch of a dataset: a stream of sequences, or better, a list with random access."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sized
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from returnn_core._batching.batch import Batch, pad
from returnn_core._checking import report_bad_sequence
from returnn_core._data.prefetch import data_threads, ordered_map, paced_map, reuse_freed_memory
from returnn_core._data.source import Array, Indices, Seq
from returnn_core._errors import BadSequenceError, UserError, error_context
from returnn_core._logs import log
from returnn_core._stages import staged

if TYPE_CHECKING:
    from returnn_core._data.dataset import Dataset

B = TypeVar("B", bound=Sized)
R = TypeVar("R")

_BLOCK_SECONDS = 0.02  # Long enough to hide the cost of a hand-over between threads.
_MAX_BLOCK = 1024


class Epoch(ABC):
    """Iterable any number of times, with the same result. Subclass this directly only for opaque streams."""

    indices: Indices | None = None  # The corpus index at each position, if the dataset has a corpus and knows them.

    def __init__(self, dataset: Dataset, number: int, size: int | None = None) -> None:
        self.dataset, self.number = dataset, number
        self.size = size  # None if unknown.

    @property
    def place(self) -> str:
        """Where we are, for messages."""
        return f"Dataset {self.dataset.name!r}"

    @abstractmethod
    def stream(self) -> Iterator[Seq]:
        """All sequences from the start."""

    def numbered(self, start: int = 0, threads: int | None = None) -> Generator[tuple[int, Seq], None, None]:
        """The sequences from position `start` on, with their positions. A stream gets there by replay."""
        with error_context(self.place):
            seqs = staged("read", self.stream())
            yield from ((position, seq) for position, seq in enumerate(seqs) if position >= start)

    def __iter__(self) -> Generator[Seq, None, None]:
        with closing(self.numbered()) as numbered:
            yield from (seq for _, seq in numbered)

    def complete_frac(self, position: int, seq: Seq | None = None) -> float | None:
        """The share of the epoch that is done with the sequence at `position`, if that is known."""
        if seq is not None and seq.complete_frac is not None:
            return seq.complete_frac
        return (position + 1) / self.size if self.size else None


class IndexedEpoch(Epoch):
    """Positions count from 0 to `len(epoch)`. Reads are stateless and may come from several threads at once."""

    min_threads = 0  # For epochs whose reads wait on other processes, however few CPUs there are.

    def __init__(self, dataset: Dataset, number: int, size: int) -> None:
        super().__init__(dataset, number, size)

    def __len__(self) -> int:
        return self.size or 0

    @abstractmethod
    def read(self, positions: Indices) -> list[Seq]: ...

    def tags(self, positions: Indices) -> list[str]:
        if self.dataset.corpus is not None and self.indices is not None:
            return self.dataset.corpus.tags_at(self.indices[positions])
        return [seq.tag for seq in self.read(positions)]

    def lengths(self) -> Mapping[str, Array]:
        """The exact time length at each position, for the keys where that is known without reading."""
        return {}

    def read_padded(self, positions: Indices, keys: Collection[str]) -> Batch:
        return pad(self.read(positions), keys)

    def stream(self) -> Iterator[Seq]:
        return iter(self)

    def numbered(self, start: int = 0, threads: int | None = None) -> Generator[tuple[int, Seq], None, None]:
        block_size = 1

        def blocks() -> Iterator[Indices]:
            first = start
            while first < len(self):
                positions = np.arange(first, min(first + block_size, len(self)))
                first += len(positions)
                yield positions

        def read_block(positions: Indices) -> tuple[list[tuple[int, Seq]], list[BadSequenceError]]:
            nonlocal block_size
            began = time.perf_counter()
            result = self.read_tolerantly(positions)
            fitting = int(len(positions) * _BLOCK_SECONDS / max(time.perf_counter() - began, 1e-6))
            block_size = max(1, min(fitting, 4 * len(positions), _MAX_BLOCK))
            return result

        budget, expected = SkipBudget(self), start
        with error_context(self.place), closing(self.read_ahead(read_block, blocks(), threads)) as results:
            for numbered, errors in results:
                # Each error counts at its own position, as the size of blocks depends on timing.
                unspent = iter(errors)
                for item in numbered:
                    if item[0] > expected:
                        budget.spend(islice(unspent, item[0] - expected))
                    expected = item[0] + 1
                    yield item
                budget.spend(trailing := list(unspent))
                expected += len(trailing)

    def threads(self, wanted: int | None) -> int:
        return max(data_threads() if wanted is None else wanted, self.min_threads)

    def read_ahead(self, read: Callable[[B], R], blocks: Iterable[B], threads: int | None) -> Generator[R, None, None]:
        """`read` of each block of positions, in order."""
        reuse_freed_memory()
        return (ordered_map if self.min_threads else paced_map)(read, blocks, self.threads(threads))

    def read_tolerantly(self, positions: Indices) -> tuple[list[tuple[int, Seq]], list[BadSequenceError]]:
        """The readable sequences with their positions, and the errors of the others."""
        try:
            return list(zip(positions.tolist(), self.read(positions), strict=True)), []
        except BadSequenceError as error:
            if len(positions) == 1:
                return [], [error]
        singles = [self.read_tolerantly(positions[i : i + 1]) for i in range(len(positions))]
        return [item for items, _ in singles for item in items], [error for _, errors in singles for error in errors]


class SkipBudget:
    """Counts in delivery order, so that the timing of threads does not decide where a run stops."""

    def __init__(self, epoch: Epoch) -> None:
        self._place, self._allowed, self._spent = epoch.place, epoch.dataset.skip_bad_seqs, 0

    def spend(self, errors: Iterable[BadSequenceError]) -> None:
        for error in errors:
            self._spent += 1
            if self._spent > self._allowed:
                if report_bad_sequence(self._place, error):
                    continue
                raise UserError(
                    f"{error} To pass over unreadable sequences, raise skip_bad_seqs (now {self._allowed} per epoch)."
                ) from error
            log.warning(
                "%s: skipping a sequence (%d of at most %d): %s", self._place, self._spent, self._allowed, error
            )


def count_repeats(indices: Indices) -> Indices | None:
    """For each position, how often its index came earlier. None if no index comes twice."""
    if not len(indices) or np.bincount(indices).max() == 1:
        return None
    order = np.argsort(indices, kind="stable")
    ascending = indices[order]
    repeats = np.empty_like(indices)
    repeats[order] = np.arange(len(indices)) - np.searchsorted(ascending, ascending)
    return repeats
