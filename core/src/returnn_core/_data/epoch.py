"""One epoch of a dataset: a stream of sequences, or better, a list with random access."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sized
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from returnn_core._data.batch import Batch, pad
from returnn_core._data.prefetch import ordered_map
from returnn_core._data.reading import Block, MapBlock, map_stream, read_in_blocks, take_from_stream
from returnn_core._data.source import Array, EpochContext, Indices, Numbered, Seq, count_repeats
from returnn_core._data.tuning import paced_map, reuse_freed_memory
from returnn_core._errors import BadSequenceError, error_context
from returnn_core._stages import staged

if TYPE_CHECKING:
    from returnn_core._data.dataset import Dataset

B = TypeVar("B", bound=Sized)
R = TypeVar("R")


class Epoch(ABC):  # noqa: B024
    """The sequences of one epoch. It can be iterated any number of times, with the same result.

    A subclass is a stream, and defines `stream` or `produce`. `take` and `map` derive epochs that keep this one's
    random access and other fast paths.
    """

    indices: Indices | None = None  # The corpus index at each position, if the dataset has a corpus and knows them.
    min_threads = 0  # For epochs whose reads wait on other processes, however few CPUs there are.
    # Set on the rest of an epoch that others have begun: by position, the chunks that batches are to leave out.
    done_chunks: Mapping[int, Collection[int]] | None = None
    _maps = 0  # How many maps lead here, so that each gets other random draws.

    def __init__(self, dataset: Dataset, number: int, size: int | None = None) -> None:
        self.dataset, self.number = dataset, number
        self.size = size  # None if unknown.

    @property
    def place(self) -> str:
        """Where we are, for messages."""
        return f"Dataset {self.dataset.name!r}"

    def stream(self) -> Iterator[Seq]:
        """All sequences from the start."""
        if type(self).produce is Epoch.produce and type(self).numbered is Epoch.numbered:
            raise NotImplementedError(f"{type(self).__name__} has to define stream() or produce().")
        return iter(self)

    def produce(self, start: int, threads: int | None) -> Numbered:
        """Override this if the stream can get to `start` faster than by replay. Positions ascend, and may have gaps."""
        for position, seq in enumerate(staged("read", self.stream())):
            if position >= start:
                yield position, seq

    def numbered(self, start: int = 0, threads: int | None = None) -> Numbered:
        """The sequences from position `start` on, with their positions. Close it to stop early."""
        with error_context(self.place):
            yield from self.produce(start, threads)

    def __iter__(self) -> Generator[Seq, None, None]:
        with closing(self.numbered()) as numbered:
            yield from (seq for _, seq in numbered)

    def complete_frac(self, position: int, seq: Seq | None = None) -> float | None:
        """The share of the epoch that is done with the sequence at `position`, if that is known."""
        if seq is not None and seq.complete_frac is not None:
            return seq.complete_frac
        return (position + 1) / self.size if self.size else None

    def take(self, positions: Indices) -> Epoch:
        """The epoch of the sequences at `positions`. A stream is read anew wherever they do not ascend."""
        positions = np.asarray(positions, np.int64)
        if isinstance(self, IndexedEpoch):
            taken: Epoch = _Taken(self, positions)
        else:
            taken = StreamEpoch(self.dataset, self.number, partial(take_from_stream, self, positions), len(positions))
        taken.indices = None if self.indices is None else self.indices[positions]
        taken._maps = self._maps
        return taken

    def map(self, function: Callable[[Seq, np.random.RandomState], Seq], *, keeps_lengths: bool = False) -> Epoch:
        """The epoch of `function(seq, rng)`, which returns a sequence with the same tag and may run in threads.

        `rng` is seeded for each sequence. With `keeps_lengths`, batches can still be planned before reading.
        """

        def map_block(block: Block, context: EpochContext) -> list[Seq]:
            generators = context.random_states([seq.tag for _, seq in block], f"map {self._maps}")
            return [function(seq, generator) for (_, seq), generator in zip(block, generators, strict=True)]

        return self.map_blocks(map_block, self.dataset, keeps_lengths=keeps_lengths)

    def map_blocks(
        self, function: Callable[[Block, EpochContext], list[Seq]], dataset: Dataset, *, keeps_lengths: bool = False
    ) -> Epoch:
        """`map` for several sequences at once. `dataset` gives the result's streams and seed."""
        seed = dataset.options.seed(self.number)
        repeats = None if self.indices is None else count_repeats(self.indices)

        def apply(block: Block) -> list[Seq]:
            # Without corpus indices, only the position tells the repeats of a sequence apart.
            counts: Indices | None = np.array([position for position, _ in block], np.int64)
            if self.indices is not None:
                counts = None if repeats is None else repeats[counts]
            inputs = [(at, Seq(seq.tag, dict(seq.data), self.complete_frac(at, seq))) for at, seq in block]
            outputs = function(inputs, EpochContext(self.number, seed, counts))
            return [Seq(new.tag, new.data, old.complete_frac) for new, (_, old) in zip(outputs, block, strict=True)]

        if isinstance(self, IndexedEpoch):
            mapped: Epoch = _Mapped(dataset, self, apply, keeps_lengths)
        else:
            mapped = _MappedStream(dataset, self, apply)
        mapped.indices = None if dataset.corpus is None else self.indices
        mapped._maps = self._maps + 1
        return mapped

    def threads(self, wanted: int | None) -> int:
        """How many threads may read ahead."""
        return max(self.dataset.options.settings.threads if wanted is None else wanted, self.min_threads)

    def read_ahead(self, read: Callable[[B], R], blocks: Iterable[B], threads: int | None) -> Generator[R, None, None]:
        """`read` of each block of positions, in order."""
        reuse_freed_memory()
        if self.min_threads:
            return ordered_map(read, blocks, self.threads(threads))
        return paced_map(read, blocks, self.threads(threads))


class StreamEpoch(Epoch):
    """A stream made of a generator function, `produce(start, threads)`, that acts as `Epoch.produce` does."""

    def __init__(
        self, dataset: Dataset, number: int, produce: Callable[[int, int | None], Numbered], size: int | None = None
    ) -> None:
        super().__init__(dataset, number, size)
        self._produce = produce

    def produce(self, start: int, threads: int | None) -> Numbered:
        return self._produce(start, threads)


class IndexedEpoch(Epoch):
    """An epoch with random access, by positions from 0 to `len(epoch)`. A subclass defines `read`."""

    def __init__(self, dataset: Dataset, number: int, size: int) -> None:
        super().__init__(dataset, number, size)

    def __len__(self) -> int:
        return self.size or 0

    @abstractmethod
    def read(self, positions: Indices) -> list[Seq]:
        """The sequences at `positions`. Reads are stateless and may come from several threads at once."""

    def tags(self, positions: Indices) -> list[str]:
        """The tags at `positions`, from metadata if there is any."""
        if self.dataset.corpus is not None and self.indices is not None:
            return self.dataset.corpus.tags_at(self.indices[positions])
        return [seq.tag for seq in self.read(positions)]

    def lengths(self) -> Mapping[str, Array]:
        """The exact time length at each position, for the keys where that is known without reading."""
        return {}

    def read_padded(self, positions: Indices, keys: Collection[str]) -> Batch:
        """The sequences at `positions` as one batch, with the data of `keys`."""
        return pad(self.read(positions), keys)

    def read_tolerantly(self, positions: Indices) -> tuple[list[tuple[int, Seq]], list[BadSequenceError]]:
        """The readable sequences with their positions, and the errors of the others."""
        try:
            return list(zip(positions.tolist(), self.read(positions), strict=True)), []
        except BadSequenceError as error:
            if len(positions) == 1:
                return [], [error]
        singles = [self.read_tolerantly(positions[i : i + 1]) for i in range(len(positions))]
        return [item for items, _ in singles for item in items], [error for _, errors in singles for error in errors]

    def produce(self, start: int, threads: int | None) -> Numbered:
        return read_in_blocks(self, start, threads)


class _Taken(IndexedEpoch):
    def __init__(self, whole: IndexedEpoch, positions: Indices) -> None:
        super().__init__(whole.dataset, whole.number, len(positions))
        self._whole, self._positions = whole, positions
        self.min_threads = whole.min_threads

    def read(self, positions: Indices) -> list[Seq]:
        return self._whole.read(self._positions[positions])

    def tags(self, positions: Indices) -> list[str]:
        return self._whole.tags(self._positions[positions])

    def lengths(self) -> Mapping[str, Array]:
        return {key: lengths[self._positions] for key, lengths in self._whole.lengths().items()}

    def read_padded(self, positions: Indices, keys: Collection[str]) -> Batch:
        return self._whole.read_padded(self._positions[positions], keys)


class _Mapped(IndexedEpoch):
    def __init__(self, dataset: Dataset, inner: IndexedEpoch, apply: MapBlock, keeps_lengths: bool) -> None:
        super().__init__(dataset, inner.number, len(inner))
        self._inner, self._apply, self._keeps_lengths = inner, apply, keeps_lengths
        self.min_threads = inner.min_threads

    def read(self, positions: Indices) -> list[Seq]:
        return self._apply(list(zip(positions.tolist(), self._inner.read(positions), strict=True)))

    def tags(self, positions: Indices) -> list[str]:
        return self._inner.tags(positions)

    def lengths(self) -> Mapping[str, Array]:
        return self._inner.lengths() if self._keeps_lengths else {}

    def complete_frac(self, position: int, seq: Seq | None = None) -> float | None:
        return self._inner.complete_frac(position, seq)


class _MappedStream(Epoch):
    def __init__(self, dataset: Dataset, inner: Epoch, apply: MapBlock) -> None:
        super().__init__(dataset, inner.number, inner.size)
        self._inner, self._apply = inner, apply

    def produce(self, start: int, threads: int | None) -> Numbered:
        return map_stream(self._inner, self._apply, self, start, threads)
