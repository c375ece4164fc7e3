"""Reading an epoch from a position on, passing over as many unreadable sequences as `skip_bad_seqs` allows."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice, pairwise
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from returnn_core._checking import report_bad_sequence
from returnn_core._data.source import Indices, Numbered, Seq
from returnn_core._errors import BadSequenceError, UserError
from returnn_core._logs import log

if TYPE_CHECKING:
    from returnn_core._data.epoch import Epoch, IndexedEpoch

Block: TypeAlias = list[tuple[int, Seq]]  # Some sequences, each with its position.
MapBlock: TypeAlias = Callable[[Block], list[Seq]]

_BLOCK_SECONDS = 0.02  # Long enough to hide the cost of a hand-over between threads.
_MAX_BLOCK = 1024


class SkipBudget:
    """An epoch's `skip_bad_seqs`. Spend it in delivery order, so that timing does not decide where a run stops."""

    def __init__(self, epoch: Epoch) -> None:
        self._place, self._allowed, self._spent = epoch.place, epoch.dataset.skip_bad_seqs, 0

    def spend(self, errors: Iterable[BadSequenceError]) -> None:
        """Log each error, and raise the first one that is beyond the budget."""
        place = self._place
        for error in errors:
            self._spent += 1
            if self._spent <= self._allowed:
                log.warning("%s: skipping a sequence (%d of at most %d): %s", place, self._spent, self._allowed, error)
            elif not report_bad_sequence(place, error):
                raise UserError(
                    f"{error} To pass over unreadable sequences, raise skip_bad_seqs (now {self._allowed} per epoch)."
                ) from error


def map_stream(inner: Epoch, apply: MapBlock, mapped: Epoch, start: int, threads: int | None) -> Numbered:
    def attempt(block: Block) -> tuple[int, Seq] | BadSequenceError:
        try:
            return block[0][0], apply(block)[0]
        except BadSequenceError as error:
            return error

    budget = SkipBudget(mapped)
    with (
        closing(inner.numbered(start, threads)) as inputs,
        closing(mapped.read_ahead(attempt, ([item] for item in inputs), threads)) as results,
    ):
        for result in results:
            if isinstance(result, BadSequenceError):
                budget.spend([result])
            else:
                yield result


def read_in_blocks(epoch: IndexedEpoch, start: int, threads: int | None) -> Numbered:
    block_size = 1

    def blocks() -> Iterator[Indices]:
        first = start
        while first < len(epoch):
            positions = np.arange(first, min(first + block_size, len(epoch)))
            first += len(positions)
            yield positions

    def read_block(positions: Indices) -> tuple[Block, list[BadSequenceError]]:
        nonlocal block_size
        began = time.perf_counter()
        result = epoch.read_tolerantly(positions)
        fitting = int(len(positions) * _BLOCK_SECONDS / max(time.perf_counter() - began, 1e-6))
        block_size = max(1, min(fitting, 4 * len(positions), _MAX_BLOCK))
        return result

    budget, expected = SkipBudget(epoch), start
    with closing(epoch.read_ahead(read_block, blocks(), threads)) as results:
        for numbered, errors in results:
            # Each error counts at its own position, as the size of blocks depends on timing.
            unspent = iter(errors)
            for item in numbered:
                if item[0] > expected:
                    budget.spend(islice(unspent, item[0] - expected))
                expected = item[0] + 1
                yield item
            trailing = list(unspent)
            budget.spend(trailing)
            expected += len(trailing)


def take_from_stream(epoch: Epoch, positions: Indices, start: int, threads: int | None) -> Numbered:
    """One pass over `epoch` for each ascending run of `positions`."""
    if start >= len(positions):
        return
    descents = np.flatnonzero(np.diff(positions[start:]) <= 0) + start + 1
    for first, stop in pairwise([start, *descents.tolist(), len(positions)]):
        run = positions[first:stop]
        with closing(epoch.numbered(int(run[0]), threads)) as numbered:
            for position, seq in numbered:
                row = int(np.searchsorted(run, position))
                if row == len(run):
                    break
                if run[row] == position:
                    yield first + row, Seq(seq.tag, seq.data)
