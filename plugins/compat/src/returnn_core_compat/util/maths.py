"""Numeric helpers."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def next_power_of_two(n: int) -> int:
    """The smallest power of two that is at least `n`."""
    return 1 << (int(n) - 1).bit_length()


class PiecewiseLinear:
    """Linear between the points `{x: y}` and constant outside. Takes x positionally, or as the keyword `kw_name`."""

    def __init__(
        self, values: Mapping[float, float], *, kw_name: str | None = None, ignore_other_kwargs: bool = False
    ) -> None:
        self.values = dict(sorted(values.items()))
        self.kw_name, self.ignore_other_kwargs = kw_name, ignore_other_kwargs

    def __call__(self, *args: float, **kwargs: Any) -> float:
        given = [*args, kwargs.pop(self.kw_name)] if self.kw_name and self.kw_name in kwargs else args
        if len(given) != 1 or (self.kw_name and args):
            raise TypeError(f"{self} takes {f'the keyword {self.kw_name!r}' if self.kw_name else 'one number'}.")
        if kwargs and not self.ignore_other_kwargs:
            raise TypeError(f"{self} got the keywords {sorted(kwargs)}. Pass ignore_other_kwargs=True to allow them.")
        return float(np.interp(given[0], list(self.values), list(self.values.values())))

    def __repr__(self) -> str:
        return f"PiecewiseLinear({self.values}{f', kw_name={self.kw_name!r}' if self.kw_name else ''})"
