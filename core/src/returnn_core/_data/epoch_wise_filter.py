"""`epoch_wise_filter`: early epochs keep only the shorter sequences."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from returnn_core._data.source import Array, Indices
from returnn_core._errors import UserError, suggest

_EPOCH = numbers.Integral | None
_FORM = "Write it as {(first_epoch, last_epoch): {'max_mean_len': length}}."


@attrs.frozen(order=True)
class MeanLengthLimit:
    first: int
    last: float  # -1 and infinity mean no end.
    max_mean_len: float

    def covers(self, epoch: int) -> bool:
        return self.first <= epoch and (self.last == -1 or epoch <= self.last)

    def apply(self, order: Indices, corpus_lengths: Array) -> Indices:
        """Keep the shortest sequences, up to the first count at which their mean length reaches the limit."""
        if not len(order):
            return order
        ranked = order[np.lexsort((order, corpus_lengths[order]))]
        means = np.cumsum(corpus_lengths[ranked], dtype=np.float64) / np.arange(1, len(order) + 1)
        # Not searchsorted: where several counts hit the limit exactly, this bisection decides which one is taken.
        low, high = 1, len(order) + 1
        while low < high:
            count = (low + high) // 2
            if means[count - 1] < self.max_mean_len:
                low = count + 1
            elif means[count - 1] > self.max_mean_len:
                high = count
            else:
                low = high = count
        return order[np.isin(order, ranked[:low])]


def parse_epoch_wise_filter(option: Any) -> list[MeanLengthLimit]:
    if not isinstance(option or {}, Mapping):
        raise UserError(f"epoch_wise_filter is {option!r}. {_FORM}")
    limits = []
    for epochs, settings in (option or {}).items():
        is_range = isinstance(epochs, tuple) and len(epochs) == 2 and all(isinstance(e, _EPOCH) for e in epochs)
        if not is_range or not isinstance(settings, Mapping):
            raise UserError(f"epoch_wise_filter has the entry {epochs!r}: {settings!r}. {_FORM}")
        for name in settings.keys() - {"max_mean_len"}:
            raise UserError(f"epoch_wise_filter has no option {name!r}. {suggest(name, ['max_mean_len'])}")
        if length := settings.get("max_mean_len"):
            if not isinstance(length, numbers.Real):
                raise UserError(f"epoch_wise_filter: max_mean_len is {length!r}. Use a number.")
            first, last = epochs
            limits.append(MeanLengthLimit(first or 1, math.inf if last is None else last, float(length)))
    return sorted(limits)
