"""From groups of sequences to each rank's turn: shuffling, skipping those that are done, and dealing them out."""

from collections.abc import Iterator, Sized
from itertools import islice
from typing import Generic, TypeAlias, TypeVar

import attrs
import numpy as np

from returnn_core._batching.rules import Batching
from returnn_core._data.batch import Cursor
from returnn_core._data.epoch import Epoch
from returnn_core._logs import log

T = TypeVar("T", bound=Sized)


# Of the sequence that tells how far the epoch has come with a batch: position, next chunk or 0, and `complete_frac`.
Mark: TypeAlias = tuple[int, int, float | None]


@attrs.define
class Turn(Generic[T]):
    """A rank's batch before it is padded. Without rows, the rank has none in this round."""

    rows: T | None
    end: Cursor
    complete_frac: float | None

    def __len__(self) -> int:
        return 0 if self.rows is None else len(self.rows)


def turns(
    marked: Iterator[tuple[T, Mark]], epoch: Epoch, batching: Batching, start: Cursor, share: tuple[int, int],
    in_step: bool,
) -> Iterator[Turn[T]]:  # fmt: skip
    """`marked` begins at `start` if batches keep the epoch's order. Otherwise only counting tells which are done."""
    if batching.shuffle_buffer:
        marked = _shuffled(marked, batching.shuffle_buffer, epoch)
    if not batching.keeps_order:
        marked = islice(marked, start.batches, None)
    if batching.drop_last_batch:
        marked = _all_but_last(marked, epoch)
    rank, size = share
    numbered = enumerate(marked, start.batches)
    while one_round := list(islice(numbered, size)):
        turn: Turn[T] = Turn(None, start, None)
        for number, (rows, (position, next_chunk, done)) in one_round:
            end = Cursor(position, batches=number + 1)
            if batching.keeps_order:
                end = Cursor(position + (not next_chunk), next_chunk, number + 1)
            if number % size == rank:
                turn = Turn(rows, end, done)
        yield attrs.evolve(turn, end=end) if in_step else turn


def _shuffled(marked: Iterator[tuple[T, Mark]], buffer_size: int, epoch: Epoch) -> Iterator[tuple[T, Mark]]:
    """Shuffles the batches of one buffer after the other. The marks of progress keep their order."""
    random = np.random.RandomState([epoch.dataset.options.seed(epoch.number), epoch.number])
    while buffer := list(islice(marked, buffer_size)):
        for index, (_, mark) in zip(random.permutation(len(buffer)), buffer, strict=True):
            yield buffer[index][0], mark


def _all_but_last(marked: Iterator[tuple[T, Mark]], epoch: Epoch) -> Iterator[tuple[T, Mark]]:
    held = next(marked, None)
    if held is None:
        return
    for following in marked:
        yield held
        held = following
    log.info("%s: dropping the last batch, with %d sequences.", epoch.place, len(held[0]))
