"""The running sums of a pass's losses."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

import attrs

Sums: TypeAlias = Mapping[str, tuple[float, float]]  # By name: a sum, and what it is divided by.


@attrs.define
class Tally:
    """Adds up the losses of a pass. With `with_exp`, each loss also gets a score `<name>:exp`."""

    with_exp: bool = False
    sums: dict[str, tuple[float, float]] = attrs.field(factory=dict)
    exp_names: list[str] = attrs.field(factory=list)

    @classmethod
    def joined(cls, parts: Sequence["Tally"]) -> "Tally":
        """The sum of several ranks' tallies."""
        exp_names = dict.fromkeys(name for part in parts for name in part.exp_names)
        whole = cls(parts[0].with_exp, exp_names=list(exp_names))
        for part in parts:
            whole._count(part.sums)
        return whole

    def add(self, sums: Sums, *, without_exp: Collection[str] = ()) -> dict[str, float]:
        """Counts a step, and returns its own scores. `sums` has each loss's sum, and what that is divided by."""
        if self.with_exp:
            self.exp_names += [name for name in sums if name not in without_exp and name not in self.exp_names]
        self._count(sums)
        return self._means(sums)

    def scores(self) -> dict[str, float]:
        """The mean of each loss so far."""
        return self._means(self.sums)

    def non_finite(self) -> list[str]:
        """The names of the losses whose sum is NaN or infinite."""
        return [name for name, (total, _) in self.sums.items() if not math.isfinite(total)]

    def _count(self, sums: Sums) -> None:
        for name, (total, count) in sums.items():
            old_total, old_count = self.sums.get(name, (0.0, 0.0))
            self.sums[name] = old_total + total, old_count + count

    def _means(self, sums: Sums) -> dict[str, float]:
        means = {name: total / count if count else math.nan for name, (total, count) in sums.items()}
        for name in self.exp_names:
            if name in means:
                means[f"{name}:exp"] = _exp(means[name])
        return means


def _exp(value: float) -> float:
    try:
        return math.exp(value)
    except OverflowError:
        return math.inf
