"""Epochs in which each position comes from one of several parts, by a schedule that is known ahead."""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from returnn_core import Dataset, Seq, UserError
from returnn_core.kit import Array, Batch, Epoch, IndexedEpoch, Indices, Numbered, StreamEpoch, count_repeats
from returnn_core_datasets_meta.members import NO_INDICES, epoch_tags


class Schedule(NamedTuple):
    """For each position, the part that it comes from and the position in that part."""

    owners: Indices
    places: Indices

    @classmethod
    def chained(cls, sizes: Sequence[int]) -> "Schedule":
        return cls(np.repeat(np.arange(len(sizes)), sizes), np.concatenate([np.arange(size) for size in sizes]))

    @classmethod
    def of_owners(cls, owners: Indices) -> "Schedule":
        """Each entry takes the next unused position of its part."""
        earlier = count_repeats(owners)
        if earlier is None:
            earlier = np.zeros_like(owners)
        return cls(owners, earlier)

    @classmethod
    def in_turn(cls, sizes: Sequence[int]) -> "Schedule":
        chained = cls.chained(sizes)
        return chained.at(np.argsort(chained.places, kind="stable"))

    def at(self, positions: Indices) -> "Schedule":
        return Schedule(self.owners[positions], self.places[positions])


def known_sizes(parts: Sequence[Epoch]) -> list[int] | None:
    sizes = [part.size for part in parts if part.size is not None]
    return sizes if len(sizes) == len(parts) else None


def mix(
    dataset: Dataset, number: int, parts: Sequence[Epoch], schedule: Schedule, progress: Array | None = None
) -> Epoch:
    """`parts` are epochs as their datasets gave them. The result has random access if all of them have.

    `progress` has the `complete_frac` of each position, where that is not the share of all positions.
    """
    owners, places = schedule.owners, schedule.places.copy()
    parts = list(parts)
    for owner, part in enumerate(parts):
        rows = np.flatnonzero(owners == owner)
        planned = _planned_anew(part, places[rows])
        if planned is not None:
            parts[owner], places[rows] = planned, np.arange(len(rows))
    indexed = [part for part in parts if isinstance(part, IndexedEpoch)]
    if len(indexed) == len(parts):
        return MixedEpoch(dataset, number, indexed, Schedule(owners, places), progress)
    return StreamEpoch(dataset, number, partial(_merge, parts, Schedule(owners, places), progress), len(owners))


def _planned_anew(part: Epoch, places: Indices) -> Epoch | None:
    """The sequences at `places` as an epoch of the part's dataset, where that is better than taking them.

    A stream is then read only once, and each repeat of a sequence gets its own random draws.
    """
    if (np.diff(places) > 0).all():
        return None
    member = part.dataset
    if isinstance(part, IndexedEpoch):
        if part.indices is not None and count_repeats(places) is not None:
            with suppress(UserError):  # It knows its order, but cannot follow another.
                return member.epoch(part.number, seq_order=part.indices[places])
        return None
    if part.indices is not None:
        return member.epoch(part.number, seq_order=part.indices[places])
    tags = epoch_tags(part)
    return member.epoch(part.number, seq_list=[tags[place] for place in places.tolist()])


class MixedEpoch(IndexedEpoch):
    def __init__(
        self,
        dataset: Dataset,
        number: int,
        parts: Sequence[IndexedEpoch],
        schedule: Schedule,
        progress: Array | None = None,
    ) -> None:
        super().__init__(dataset, number, len(schedule.owners))
        self._parts, self._schedule, self._progress = parts, schedule, progress
        self.min_threads = sum(part.min_threads for part in parts)

    def complete_frac(self, position: int, seq: Seq | None = None) -> float | None:
        if self._progress is None:
            return super().complete_frac(position, seq)
        return float(self._progress[position])

    def read(self, positions: Indices) -> list[Seq]:
        return _scatter([(rows, part.read(places)) for part, rows, places in self._split(positions)])

    def tags(self, positions: Indices) -> list[str]:
        return _scatter([(rows, part.tags(places)) for part, rows, places in self._split(positions)])

    def lengths(self) -> Mapping[str, Array]:
        known = [(rows, places, part.lengths()) for part, rows, places in self._split(np.arange(len(self)))]
        keys = [key for key in self.dataset.streams if all(key in lengths for _, _, lengths in known)]
        mixed = {key: np.zeros(len(self), np.int64) for key in keys}
        for rows, places, lengths in known:
            for key in keys:
                mixed[key][rows] = lengths[key][places]
        return mixed

    def read_padded(self, positions: Indices, keys: Collection[str]) -> Batch:
        pieces = [(rows, part.read_padded(places, keys)) for part, rows, places in self._split(positions)]
        if len(pieces) == 1:
            return pieces[0][1]
        if any(len({piece.data[key].shape[2:] for _, piece in pieces}) != 1 for key in keys):
            return super().read_padded(positions, keys)  # Raises, and names the sequences that do not fit together.
        batch = Batch(_scatter([(rows, piece.tags) for rows, piece in pieces]), {}, {})
        for key in keys:
            batch.data[key] = _stack([(rows, piece.data[key]) for rows, piece in pieces], len(positions))
            if key in pieces[0][1].lengths:
                batch.lengths[key] = _stack([(rows, piece.lengths[key]) for rows, piece in pieces], len(positions))
        return batch

    def _split(self, positions: Indices) -> Iterator[tuple[IndexedEpoch, Indices, Indices]]:
        """The parts concerned, each with its rows of `positions` and their places in it."""
        owners, places = self._schedule.at(positions)
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            rows = np.flatnonzero(owners == owner)
            yield self._parts[owner], rows, places[rows]


def _scatter(pieces: Sequence[tuple[Indices, list[Any]]]) -> list[Any]:
    items = [item for _, piece in pieces for item in piece]
    return [items[i] for i in np.argsort(np.concatenate([NO_INDICES, *(rows for rows, _ in pieces)])).tolist()]


def _stack(pieces: Sequence[tuple[Indices, Array]], count: int) -> Array:
    arrays = [array for _, array in pieces]
    stacked = np.zeros((count, *max(array.shape[1:] for array in arrays)), np.result_type(*arrays))
    for rows, array in pieces:
        if array.ndim == 1:
            stacked[rows] = array
        else:
            stacked[rows, : array.shape[1]] = array
    return stacked


def _merge(
    parts: Sequence[Epoch], schedule: Schedule, progress: Array | None, start: int, threads: int | None
) -> Numbered:
    def share(owner: int) -> Numbered:
        positions = np.flatnonzero(schedule.owners == owner)
        taken = parts[owner].take(schedule.places[positions])
        with closing(taken.numbered(int(np.searchsorted(positions, start)), threads)) as numbered:
            for row, seq in numbered:
                position = int(positions[row])
                yield position, Seq(seq.tag, seq.data, None if progress is None else float(progress[position]))

    with ExitStack() as stack:
        shares = [stack.enter_context(closing(share(owner))) for owner in range(len(parts))]
        yield from heapq.merge(*shares, key=itemgetter(0))
