"""Batches planned from exact lengths before anything is read, then read and padded in parallel."""

from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import closing

import numpy as np

from returnn_core._batching.length_filter import LengthFilter
from returnn_core._batching.limits import per_key, seq_count_limit
from returnn_core._batching.rounds import Mark, Turn
from returnn_core._batching.rules import Batching
from returnn_core._data.batch import Batch, Cursor, pad
from returnn_core._data.epoch import IndexedEpoch
from returnn_core._data.reading import SkipBudget
from returnn_core._data.source import Array, Indices
from returnn_core._errors import BadSequenceError

_PLANNING_BLOCK = 1 << 14


def plan_batches(
    positions: Indices, lengths: Mapping[str, Array], frame_limits: Mapping[str, float], batching: Batching
) -> Iterator[Indices]:
    """A sequence of n frames fits in a batch of at most limit / n sequences.

    Close the batch when one more would exceed the smallest such bound, or the most that may follow its first.
    """
    most: Array = np.broadcast_to(seq_count_limit(batching.max_seqs), len(positions))
    for key, limit in per_key(batching.packed_batch_size, lengths).items():
        ends = np.cumsum(lengths[key][positions], dtype=np.int64)
        stops = np.searchsorted(ends, ends - lengths[key][positions] + limit, "right")
        most = np.minimum(most, stops - np.arange(len(positions)))
    first, count, room = 0, 0, float(most[:1].sum())
    for offset in range(0, len(positions), _PLANNING_BLOCK):
        block = positions[offset : offset + _PLANNING_BLOCK]
        bounds = np.full(len(block), np.inf)
        with np.errstate(divide="ignore"):
            for key, limit in frame_limits.items():
                np.minimum(bounds, float(limit) / lengths[key][block], out=bounds)
        for bound in bounds.tolist():
            if bound < room:
                room = bound
            if count and count + 1 > room:
                yield positions[first : first + count]
                first, count, room = first + count, 0, min(bound, most.item(first + count))
            count += 1
    if count:
        yield positions[first:]


def plan_epoch(
    epoch: IndexedEpoch,
    lengths: Mapping[str, Array],
    batching: Batching,
    length_filter: LengthFilter,
    frame_limits: Mapping[str, float],
    start: Cursor,
) -> Iterator[tuple[Indices, Mark]]:
    """The positions of each batch: from `start` on if batches keep the epoch's order, else of all."""
    kept = length_filter.positions(lengths, len(epoch))
    length_filter.report(epoch, whole_epoch=True)
    if batching.keeps_order:
        kept = kept[np.searchsorted(kept, start.position) :]
    if buckets := batching.buckets:
        filled = buckets.groups(map(int, kept), lengths[buckets.length_key].item, epoch)
        groups = ((np.array(positions), last) for positions, last in filled)
    else:
        greedy = plan_batches(kept, lengths, frame_limits, batching)
        groups = ((positions, int(positions[-1])) for positions in greedy)
    return ((positions, (last, 0, epoch.complete_frac(last))) for positions, last in groups)


def read_plan(
    epoch: IndexedEpoch, plan: Iterator[Turn[Indices]], keys: Collection[str], threads: int
) -> Generator[Batch, None, None]:
    def read(turn: Turn[Indices]) -> tuple[Batch, list[BadSequenceError]]:
        batch, errors = Batch([], {}, {}), list[BadSequenceError]()
        try:
            if turn.rows is not None:
                batch = epoch.read_padded(turn.rows, keys)
                batch.positions = turn.rows
        except BadSequenceError:
            readable, errors = epoch.read_tolerantly(np.asarray(turn.rows))
            if readable:
                batch = pad([seq for _, seq in readable], keys)
                batch.positions = np.array([position for position, _ in readable], np.int64)
        batch.end, batch.complete_frac = turn.end, turn.complete_frac
        return batch, errors

    budget = SkipBudget(epoch)
    with closing(epoch.read_ahead(read, plan, threads)) as results:
        for batch, errors in results:
            budget.spend(errors)
            yield batch
