"""Batches planned from exact lengths before anything is read, then read and padded in parallel."""

from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import closing
from itertools import islice

import numpy as np

from returnn_core._batching.batch import Batch, Cursor, pad
from returnn_core._batching.length_filter import LengthFilter
from returnn_core._data.epoch import IndexedEpoch, SkipBudget
from returnn_core._data.source import Array, Indices
from returnn_core._errors import BadSequenceError

_PLANNING_BLOCK = 1 << 14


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


def planned_batches(
    epoch: IndexedEpoch,
    lengths: Mapping[str, Array],
    length_filter: LengthFilter,
    frame_limits: Mapping[str, float],
    max_seqs: float,
    keys: Collection[str],
    start: Cursor,
    threads: int,
    share: tuple[int, int],
) -> Generator[Batch, None, None]:
    def read(positions: Indices) -> tuple[Batch | None, list[BadSequenceError]]:
        errors: list[BadSequenceError] = []
        try:
            batch = epoch.read_padded(positions, keys)
        except BadSequenceError:
            readable, errors = epoch.read_tolerantly(positions)
            if not readable:
                return None, errors
            batch = pad([seq for _, seq in readable], keys)
        last = int(positions[-1])
        batch.end, batch.complete_frac = Cursor(last + 1), epoch.complete_frac(last)
        return batch, errors

    kept = length_filter.positions(lengths, len(epoch))
    length_filter.report(epoch, whole_epoch=True)
    plan = plan_batches(kept[np.searchsorted(kept, start.position) :], lengths, frame_limits, max_seqs)
    budget = SkipBudget(epoch)
    with closing(epoch.read_ahead(read, islice(plan, share[0], None, share[1]), threads)) as results:
        for batch, errors in results:
            budget.spend(errors)
            if batch is not None:
                yield batch
