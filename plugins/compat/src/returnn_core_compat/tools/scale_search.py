"""The search for the scales with which rescored n-best lists have the fewest word errors."""

import itertools
from collections.abc import Callable, Mapping

import attrs
import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array, log

Scales = dict[str, float]
Range = tuple[float, float]


@attrs.frozen
class Lists:
    """The n-best lists of a corpus. Each array has the shape (sequences, longest list)."""

    scores: Mapping[str, Array]
    errors: Array  # The word edits of each hypothesis.
    is_hypothesis: Array  # False in the padding of a shorter list.
    reference_length: int

    def error_rate(self, real_scales: Scales) -> float:
        """In percent, if each list gives its hypothesis with the best weighted sum."""
        total = np.zeros(self.errors.shape)
        with np.errstate(invalid="ignore"):
            for name, scale in real_scales.items():
                if scale != 0:  # Else an infinite score would still count.
                    total += scale * self.scores[name]
        total[np.isnan(total) | ~self.is_hypothesis] = -np.inf
        chosen = self.errors[np.arange(len(total)), total.argmax(axis=1)]
        return 100 * int(chosen.sum()) / self.reference_length


@attrs.frozen
class Space:
    """Each scale is fixed or has a range. Its real scale may have a minus sign, and another's as a factor."""

    fixed: Scales
    ranges: Mapping[str, Range]
    negative: frozenset[str]
    relative_to: Mapping[str, str]

    def real(self, scales: Scales) -> Scales:
        return {name: self._real(name, scales, ()) for name in scales}

    def _real(self, name: str, scales: Scales, asking: tuple[str, ...]) -> float:
        if name in asking:
            raise UserError(f"--scale-relative-to goes round in a circle through {name!r}. Remove one of its pairs.")
        scale = -scales[name] if name in self.negative else scales[name]
        if name in self.relative_to:
            scale *= self._real(self.relative_to[name], scales, (*asking, name))
        return scale + 0.0  # Not -0.0.


@attrs.frozen
class Search:
    lists: Lists
    space: Space
    num_steps: int
    num_iterations: int

    def on_a_grid(self, show: Callable[[int, Mapping[str, Array], Array], None] | None = None) -> Scales:
        """The best point of ever finer grids. `show` gets each round's number, axes and error rates."""
        ranges = dict(self.space.ranges)
        best: Scales = {}
        lowest = np.inf
        for round_number in range(self.num_iterations):
            axes = {name: np.linspace(low, high, self.num_steps) for name, (low, high) in ranges.items()}
            points = [dict(zip(axes, map(float, values), strict=True)) for values in itertools.product(*axes.values())]
            rates = np.array([self.error_rate(point) for point in points])
            if rates.min() <= lowest:
                best = points[rates.argmin()]
                lowest = rates.min()
            log.info("Round %d: %.2f%% at %s", round_number, lowest, best)
            if show is not None:
                show(round_number, axes, rates.reshape([self.num_steps] * len(axes)))
            narrowed = {name: _narrowed(np.array([point[name] for point in points]), rates) for name in ranges}
            if narrowed == ranges:
                break
            ranges = narrowed
        return self.space.fixed | best

    def one_at_a_time(self) -> Scales:
        """Narrows each range in turn, the last first, with the other scales in the middle of theirs."""
        ranges = dict(self.space.ranges)
        for round_number in range(self.num_iterations):
            before = dict(ranges)
            for name in reversed(before):
                values = np.linspace(*ranges[name], self.num_steps)
                rates = np.array([self.error_rate(_middles(ranges) | {name: value}) for value in values.tolist()])
                ranges[name] = _narrowed(values, rates)
            log.info("Round %d: %.2f%% at %s", round_number, self.error_rate(_middles(ranges)), _middles(ranges))
            if ranges == before:
                break
        return self.space.fixed | _middles(ranges)

    def error_rate(self, free: Scales) -> float:
        return self.lists.error_rate(self.space.real(self.space.fixed | free))


def _narrowed(values: Array, rates: Array) -> Range:
    """The range of the values whose error is about as low as that of the best twentieth."""
    good = values[rates <= 1.0001 * np.percentile(rates, 5)]
    return float(good.min()), float(good.max())


def _middles(ranges: Mapping[str, Range]) -> Scales:
    return {name: (low + high) / 2 for name, (low, high) in ranges.items()}
