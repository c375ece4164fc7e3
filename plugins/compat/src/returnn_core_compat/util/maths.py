"""Numeric helpers."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def ceil_div(a: int, b: int) -> int:
    """Integer division, rounded up."""
    return -(-a // b)


def next_power_of_two(n: int) -> int:
    """The smallest power of two that is at least `n`."""
    return 1 << (int(n) - 1).bit_length()


class PiecewiseLinear:
    """Linear between the points `{x: y}` and constant outside. Takes x positionally, or as the keyword `kw_name`."""

    def __init__(
        self, values: Mapping[float, float], *, kw_name: str | None = None, ignore_other_kwargs: bool = False
    ) -> None:
        self.values = dict(sorted(values.items()))
        self.kw_name = kw_name
        self.ignore_other_kwargs = ignore_other_kwargs

    def __call__(self, *args: float, **kwargs: Any) -> float:
        if self.kw_name is None:
            if len(args) != 1:
                raise TypeError(f"{self} takes one number.")
            x = args[0]
        else:
            if args or self.kw_name not in kwargs:
                raise TypeError(f"{self} takes the keyword {self.kw_name!r}.")
            x = kwargs.pop(self.kw_name)
        if kwargs and not self.ignore_other_kwargs:
            raise TypeError(f"{self} got the keywords {sorted(kwargs)}. Pass ignore_other_kwargs=True to allow them.")
        return float(np.interp(x, list(self.values), list(self.values.values())))

    def __getstate__(self) -> dict[str, Any]:
        """The constructor's keywords without the defaults. Job hashes and generated configs hold this state."""
        state: dict[str, Any] = {"values": self.values}
        if self.kw_name is not None:
            state["kw_name"] = self.kw_name
        if self.ignore_other_kwargs:
            state["ignore_other_kwargs"] = True
        return state

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        PiecewiseLinear.__init__(self, **state)

    def __repr__(self) -> str:
        """Python source, as configs are written with `repr`."""
        keywords = "".join(f", {key}={value!r}" for key, value in self.__getstate__().items() if key != "values")
        return f"PiecewiseLinear({self.values}{keywords})"
