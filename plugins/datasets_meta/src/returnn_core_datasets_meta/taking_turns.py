"""Mixing parts whose sizes are unknown: who is next is decided as the sequences arrive."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import TypeAlias

from returnn_core import Dataset, Seq
from returnn_core.kit import Epoch, Numbered, StreamEpoch


class Lane:
    """A part that is being read, one sequence ahead."""

    def __init__(self, epoch: Epoch, numbered: Numbered) -> None:
        self.epoch, self._numbered = epoch, numbered
        self.used = 0
        self.head = next(numbered, None)
        self.done: float | None = 0.0 if self.head else 1.0

    @property
    def next_frac(self) -> float | None:
        """The share of the part that is done with its next sequence."""
        return self.head and self.epoch.complete_frac(*self.head)

    def take(self) -> Seq:
        if self.head is None:
            raise IndexError("The part is finished.")
        seq, self.done = self.head[1], self.next_frac
        self.head, self.used = next(self._numbered, None), self.used + 1
        if self.head is None:
            self.done = 1.0
        return seq


Chooser: TypeAlias = Callable[[Sequence[Lane]], Lane]  # Picks one of the unfinished parts.


def earliest(lanes: Sequence[Lane]) -> Lane:
    return lanes[0]


def least_used(lanes: Sequence[Lane]) -> Lane:
    return min(lanes, key=lambda lane: lane.used)


def take_turns(
    dataset: Dataset, number: int, parts: Sequence[Epoch], chooser: Callable[[], Chooser], *, in_step: bool = False
) -> Epoch:
    """`chooser` is called for each pass, so that a random one starts afresh.

    The progress is the mean of the parts'. With `in_step` it is that of the part that is furthest.
    """

    def produce(start: int, threads: int | None) -> Numbered:
        with ExitStack() as stack:
            lanes = [Lane(part, stack.enter_context(closing(part.numbered(0, threads)))) for part in parts]
            choose, position = chooser(), 0
            while any(lane.head for lane in lanes):
                seq = choose([lane for lane in lanes if lane.head]).take()
                if position >= start:
                    yield position, Seq(seq.tag, seq.data, _progress(lanes, in_step))
                position += 1

    return StreamEpoch(dataset, number, produce)


def _progress(lanes: Sequence[Lane], in_step: bool) -> float | None:
    known = [lane.done for lane in lanes if lane.done is not None]
    if len(known) < len(lanes):
        return None
    if in_step:
        return max((lane.done or 0.0) for lane in lanes if lane.used)
    return sum(known) / len(lanes)
