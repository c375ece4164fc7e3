"""The running sums of a pass's losses."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs


@attrs.define
class Tally:
    """Sums are Python floats: reading them is the one point in a step at which the host waits for the device."""

    with_exp: bool = False
    sums: dict[str, tuple[float, float]] = attrs.field(factory=dict)  # By name: the sum, and what it is divided by.
    exp_names: list[str] = attrs.field(factory=list)

    @classmethod
    def joined(cls, parts: Sequence["Tally"]) -> "Tally":
        whole = cls(parts[0].with_exp, exp_names=list(dict.fromkeys(name for p in parts for name in p.exp_names)))
        for part in parts:
            whole._count(part.sums)
        return whole

    def add(self, losses: Mapping[str, Any], measures: Mapping[str, float] | None = None) -> dict[str, float]:
        """Counts a step's marked losses and further measures, and returns the step's own values."""
        step = {name: (loss.total.item(), _number(loss.count)) for name, loss in losses.items()}
        if self.with_exp:
            self.exp_names += [n for n, loss in losses.items() if not loss.as_error and n not in self.exp_names]
        if measures:
            step.update((name, (value, 1.0)) for name, value in measures.items())
        self._count(step)
        return self._means(step)

    def scores(self) -> dict[str, float]:
        return self._means(self.sums)

    def non_finite(self) -> list[str]:
        return [name for name, (total, _) in self.sums.items() if not math.isfinite(total)]

    def _count(self, sums: Mapping[str, tuple[float, float]]) -> None:
        for name, (total, count) in sums.items():
            old_total, old_count = self.sums.get(name, (0.0, 0.0))
            self.sums[name] = old_total + total, old_count + count

    def _means(self, sums: Mapping[str, tuple[float, float]]) -> dict[str, float]:
        means = {name: total / count if count else math.nan for name, (total, count) in sums.items()}
        means.update({f"{name}:exp": _exp(means[name]) for name in self.exp_names if name in means})
        return means


def _number(value: Any) -> float:
    return float(value if isinstance(value, int) else value.item())


def _exp(value: float) -> float:
    try:
        return math.exp(value)
    except OverflowError:
        return math.inf
