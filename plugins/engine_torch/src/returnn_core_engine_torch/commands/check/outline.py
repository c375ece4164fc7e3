"""An epoch's lengths without its data, and the batches that the engine would form from them."""

import math
from collections.abc import Collection, Mapping
from contextlib import closing

import attrs
import numpy as np

from returnn_core import Seq
from returnn_core.kit import Array, Batch, Batching, Cursor, Epoch, IndexedEpoch, Indices, iter_batches

_MOST_FORMED_ONE_BY_ONE = 100_000


class Outline(IndexedEpoch):
    """Its arrays have the right lengths and no width, so the real batching runs on them at no cost in memory."""

    def __init__(self, epoch: Epoch, positions: Indices, lengths: Mapping[str, Array], *, exact: bool) -> None:
        super().__init__(epoch.dataset, epoch.number, len(positions))
        self.positions, self._lengths, self.exact = positions, lengths, exact  # The positions are those in `epoch`.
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

    def thinned(self, batching: Batching) -> "Outline":
        """Every n-th sequence, if the epoch is large and its batches cannot be planned from whole arrays."""
        is_slow = batching.chunking or callable(batching.batch_size) or callable(batching.max_seqs)
        if not is_slow or (stride := math.ceil(len(self) / _MOST_FORMED_ONE_BY_ONE)) < 2:
            return self
        thin = Outline(self, self.positions[::stride], {k: v[::stride] for k, v in self._lengths.items()}, exact=False)
        thin.scale = self.scale and self.scale * len(self) / len(thin)
        return thin


@attrs.frozen(order=True)
class Largest:
    """The batch with the most values. Of equal ones, that with the longest sequences."""

    values: int
    longest: int
    epoch: int = attrs.field(order=False)
    start: Cursor = attrs.field(order=False)


@attrs.define
class BatchCounts:
    """Sums over the outlines that were added."""

    batches: int = 0
    seqs: int = 0
    lost: int = 0  # Sequences that are in no batch.
    frames: dict[str, int] = attrs.field(factory=dict)
    padded_frames: dict[str, int] = attrs.field(factory=dict)
    per_epoch: list[float] = attrs.field(factory=list)  # Scaled to the real epochs.
    largest: Largest | None = None
    exact: bool = True

    def add(self, outline: Outline, batching: Batching, keys: Collection[str]) -> None:
        keys = [key for key in keys if key in outline.lengths()]
        widths = {key: math.prod(size or 1 for size in outline.dataset.streams[key].shape) for key in keys}
        start, count, kept, last_tag = Cursor(), 0, 0, None
        with closing(iter_batches(outline, batching, keys=keys, threads=0)) as batches:
            for batch in batches:
                count += 1
                kept, last_tag = kept + len(set(batch.tags) - {last_tag}), batch.tags[-1]  # Chunks share a tag.
                padded = {key: len(batch.tags) * batch.data[key].shape[1] for key in keys}
                for key in keys:
                    self.frames[key] = self.frames.get(key, 0) + int(batch.lengths[key].sum())
                    self.padded_frames[key] = self.padded_frames.get(key, 0) + padded[key]
                longest = max((array.shape[1] for array in batch.data.values()), default=0)
                position = int(outline.positions[start.position])
                real_start = attrs.evolve(start, position=position) if outline.exact else Cursor(position)
                this = Largest(sum(padded[key] * widths[key] for key in keys), longest, outline.number, real_start)
                self.largest, start = max(self.largest or this, this), batch.end
        self.batches, self.seqs, self.lost = (
            self.batches + count,
            self.seqs + len(outline),
            self.lost + len(outline) - kept,
        )
        self.per_epoch += [] if outline.scale is None else [count * outline.scale]
        self.exact &= outline.exact
