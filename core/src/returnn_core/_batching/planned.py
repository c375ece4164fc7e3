"""Batches planned from exact lengths before anything is read, then read and padded in parallel."""

from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import closing

import attrs
import numpy as np

from returnn_core._batching.batch import Batch, Cursor, pad
from returnn_core._batching.length_filter import LengthFilter
from returnn_core._batching.regrouping import resumed
from returnn_core._batching.rules import Batching
from returnn_core._batching.streamed import seq_count_limit
from returnn_core._data.epoch import IndexedEpoch, SkipBudget
from returnn_core._data.source import Array, Indices
from returnn_core._errors import BadSequenceError

_PLANNING_BLOCK = 1 << 14


@attrs.define
class Planned:
    positions: Indices
    mark: int  # The position that tells how far the epoch has come.
    end: Cursor

    def __len__(self) -> int:
        return len(self.positions)


def plan_batches(
    positions: Indices, lengths: Mapping[str, Array], frame_limits: Mapping[str, float], max_seqs: float
) -> Iterator[Indices]:
    """Greedy batches. Each sequence tolerates a batch of so many sequences, and the least tolerant one decides."""
    first, count, room = 0, 0, np.inf
    for offset in range(0, len(positions), _PLANNING_BLOCK):
        block = positions[offset : offset + _PLANNING_BLOCK]
        tolerated = np.full(len(block), float(max_seqs))
        with np.errstate(divide="ignore"):
            for key, limit in frame_limits.items():
                np.minimum(tolerated, float(limit) / lengths[key][block], out=tolerated)
        for newcomer in tolerated.tolist():
            if newcomer < room:
                room = newcomer
            if count and count + 1 > room:
                yield positions[first : first + count]
                first, count, room = first + count, 0, newcomer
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
) -> Iterator[Planned]:
    """The batches from `start` on."""
    kept = length_filter.positions(lengths, len(epoch))
    length_filter.report(epoch, whole_epoch=True)
    if batching.keeps_order:
        kept = kept[np.searchsorted(kept, start.position) :]
    if buckets := batching.buckets:
        filled = buckets.groups(map(int, kept), lengths[buckets.length_key].item, epoch)
        groups = ((np.array(positions), mark) for positions, mark in filled)
    else:
        greedy = plan_batches(kept, lengths, frame_limits, seq_count_limit(batching.max_seqs))
        groups = ((positions, int(positions[-1])) for positions in greedy)
    if batching.keeps_order:
        return (Planned(positions, last, Cursor(last + 1)) for positions, last in groups)
    rest = resumed(groups, batching.shuffle_buffer, epoch, start)
    return (Planned(positions, mark, Cursor(mark, batches=done)) for positions, mark, done in rest)


def read_plan(
    epoch: IndexedEpoch, plan: Iterator[Planned], keys: Collection[str], threads: int
) -> Generator[Batch, None, None]:
    def read(planned: Planned) -> tuple[Batch | None, list[BadSequenceError]]:
        errors: list[BadSequenceError] = []
        try:
            batch = epoch.read_padded(planned.positions, keys)
        except BadSequenceError:
            readable, errors = epoch.read_tolerantly(planned.positions)
            if not readable:
                return None, errors
            batch = pad([seq for _, seq in readable], keys)
        batch.end, batch.complete_frac = planned.end, epoch.complete_frac(planned.mark)
        return batch, errors

    budget = SkipBudget(epoch)
    with closing(epoch.read_ahead(read, plan, threads)) as results:
        for batch, errors in results:
            budget.spend(errors)
            if batch is not None:
                yield batch
