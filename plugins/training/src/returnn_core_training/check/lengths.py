"""An epoch's lengths without its data, and the batches that the engine would form from them."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import closing

import attrs
import numpy as np

from returnn_core import Seq
from returnn_core.kit import Array, Batch, Batching, Cursor, Epoch, IndexedEpoch, Indices, iter_batches

_MOST_FORMED_ONE_BY_ONE = 100_000


@attrs.frozen
class Sample:
    """What was measured of a key whose other lengths are estimates."""

    lengths: Array
    extremes: Array  # Those of the sequences that an index lists as the shortest and the longest.
    follows_index: bool  # Otherwise the estimates are those of other sequences, and say nothing about padding.


class EpochLengths(IndexedEpoch):
    """Its arrays have the right lengths and no width, so the real batching runs on them at no cost in memory."""

    def __init__(
        self,
        epoch: Epoch,
        positions: Indices,
        lengths: Mapping[str, Array],
        *,
        exact: bool,
        samples: Mapping[str, Sample] | None = None,
    ) -> None:
        super().__init__(epoch.dataset, epoch.number, len(positions))
        self.positions = positions  # Those in `epoch`.
        self.exact = exact
        self.samples = samples or {}
        self._lengths = lengths
        self.scale: float | None = 1.0  # How many times larger the real epoch is. None if that is unknown.

    def lengths(self) -> Mapping[str, Array]:
        return self._lengths

    def read(self, positions: Indices) -> list[Seq]:
        columns = {key: lengths[positions].tolist() for key, lengths in self._lengths.items()}
        return [
            Seq(str(position), {key: np.empty((column[row], 0)) for key, column in columns.items()})
            for row, position in enumerate(positions.tolist())
        ]

    def read_padded(self, positions: Indices, keys: Collection[str]) -> Batch:
        lengths = {key: self._lengths[key][positions] for key in keys}
        data = {key: np.empty((len(positions), own.max(), 0)) for key, own in lengths.items()}
        return Batch(list(map(str, positions.tolist())), data, lengths)

    def thinned(self, batching: Batching) -> "EpochLengths":
        """Every n-th sequence, if the epoch is large and its batches cannot be planned from whole arrays."""
        is_slow = batching.chunking or callable(batching.batch_size) or callable(batching.max_seqs)
        stride = math.ceil(len(self) / _MOST_FORMED_ONE_BY_ONE)
        if not is_slow or stride < 2:
            return self
        lengths = {key: values[::stride] for key, values in self._lengths.items()}
        thin = EpochLengths(self, self.positions[::stride], lengths, exact=False, samples=self.samples)
        thin.scale = self.scale and self.scale * len(self) / len(thin)
        return thin


@attrs.frozen
class PlannedBatch:
    values: int  # With padding, of all keys.
    longest: int
    epoch: int
    start: Cursor


@attrs.define
class BatchCounts:
    """Sums over the epochs that were added."""

    batches: int = 0
    seqs: int = 0
    lost: int = 0  # Sequences that are in no batch.
    frames: Counter[str] = attrs.field(factory=Counter)
    padded_frames: Counter[str] = attrs.field(factory=Counter)
    per_epoch: list[float] = attrs.field(factory=list)  # Scaled to the real epochs.
    largest: PlannedBatch | None = None  # That with the most values.
    longest: PlannedBatch | None = None  # That with the longest sequence, which costs attention the most.
    exact: bool = True

    def add(self, measured: EpochLengths, batching: Batching, keys: Collection[str]) -> None:
        keys = [key for key in keys if key in measured.lengths()]
        widths = {key: math.prod(size or 1 for size in measured.dataset.streams[key].shape) for key in keys}
        start = Cursor()
        count = kept = 0
        last_tag = None
        with closing(iter_batches(measured, batching, keys=keys, threads=0)) as batches:
            for batch in batches:
                count += 1
                kept += len(set(batch.tags) - {last_tag})  # Chunks share a tag.
                last_tag = batch.tags[-1]
                padded = {key: len(batch.tags) * batch.data[key].shape[1] for key in keys}
                self.padded_frames.update(padded)
                self.frames.update({key: int(batch.lengths[key].sum()) for key in keys})
                values = sum(padded[key] * widths[key] for key in keys)
                longest = max((array.shape[1] for array in batch.data.values()), default=0)
                self._compare(PlannedBatch(values, longest, measured.number, _in_real_epoch(start, measured)))
                start = batch.end
        self.batches += count
        self.seqs += len(measured)
        self.lost += len(measured) - kept
        if measured.scale is not None:
            self.per_epoch.append(count * measured.scale)
        self.exact &= measured.exact

    def _compare(self, batch: PlannedBatch) -> None:
        self.largest = max(self.largest or batch, batch, key=lambda own: (own.values, own.longest))
        self.longest = max(self.longest or batch, batch, key=lambda own: (own.longest, own.values))


def _in_real_epoch(start: Cursor, measured: EpochLengths) -> Cursor:
    position = int(measured.positions[start.position])
    if measured.exact:
        return attrs.evolve(start, position=position)
    return Cursor(position)
