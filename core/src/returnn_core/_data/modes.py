"""The `seq_ordering` modes. The generator and the order of calls on it decide users' results and must not change."""

import re
from collections.abc import Callable
from itertools import pairwise

import attrs
import numpy as np

from returnn_core._data.source import Array, Indices
from returnn_core._errors import UserError, suggest

_COUNT = r"0*[1-9]\d*"
_PLAIN = ("", "")
_HOLD = ("[:N]", rf"(?::(?P<hold>{_COUNT}))?")
_BINS = ("[:BINS or :.BIN_SIZE[:N]]", rf"(?::(?:(?P<bins>{_COUNT})|\.(?P<bin_size>{_COUNT})){_HOLD[1]})?")
# What may follow each name: for people, and as a pattern.
_ARGUMENTS = {
    **dict.fromkeys(["default", "reverse", "sorted", "sorted_reverse"], _PLAIN),
    "default_every_n": (":K", rf":(?P<every>{_COUNT})"),
    **dict.fromkeys(["random", "random_sample"], _HOLD),
    **dict.fromkeys(["laplace", "sort_bin_shuffle", "sort_bin_shuffle_x2"], _BINS),
}


@attrs.frozen
class Mode:
    name: str
    hold: int = 1  # For how many full epochs the seed stays the same.
    bins: int = 2
    bin_size: int | None = None
    every: int = 1

    @classmethod
    def parse(cls, text: object) -> "Mode":
        name, colon, arguments = str(text).partition(":")
        if name not in _ARGUMENTS:
            raise UserError(f"Unknown seq_ordering {text!r}. {suggest(name, _ARGUMENTS)}")
        form, pattern = _ARGUMENTS[name]
        if not (match := re.fullmatch(pattern, colon + arguments)):
            raise UserError(f"Cannot read the seq_ordering {text!r}. Write it as {name}{form}, with numbers above 0.")
        return cls(name, **{key: int(value) for key, value in match.groupdict().items() if value})

    @property
    def needs_lengths(self) -> bool:
        return self.name.startswith(("sort", "laplace"))

    def order(self, size: int, lengths: Callable[[], Array], seed: int) -> Indices:
        """One pass over a corpus of `size` sequences."""
        generator = np.random.RandomState(seed)
        match self.name:
            case "default":
                return np.arange(size)
            case "reverse":
                return np.arange(size)[::-1]
            case "sorted" | "sorted_reverse":
                return _stable_order(_narrow(lengths()), descending=self.name == "sorted_reverse")
            case "default_every_n":
                return np.arange(size - size % self.every).reshape(self.every, size // self.every).T.ravel()
            case "random":
                return generator.permutation(size)
            case "random_sample":
                return generator.randint(0, size, size=size)
            case "laplace":
                return self._laplace(generator.permutation(size), _narrow(lengths()))
            case _:
                return self._shuffled_bins(generator.permutation(size), _narrow(lengths()), generator)

    def _bins(self, size: int) -> list[slice]:
        count = self.bins if self.bin_size is None else max(size // self.bin_size, 2)
        return [slice(*bounds) for bounds in pairwise(i * size // count for i in range(count + 1))]

    def _laplace(self, order: Indices, lengths: Array) -> Indices:
        shuffled_lengths = lengths[order]
        for number, part in enumerate(self._bins(len(order))):
            order[part] = order[part][_stable_order(shuffled_lengths[part], descending=number % 2 == 1)]
        return order

    def _shuffled_bins(self, order: Indices, lengths: Array, generator: np.random.RandomState) -> Indices:
        order = order[_stable_order(lengths[order], descending=False)]
        bins = self._bins(len(order))
        parts = [order[bins[number]] for number in generator.permutation(len(bins))]
        if self.name.endswith("_x2"):
            for part in parts:
                generator.shuffle(part)
        return np.concatenate(parts)


def _narrow(lengths: Array) -> Array:
    """NumPy sorts 16-bit integers by radix, which is several times faster."""
    fits = lengths.dtype.kind in "iu" and len(lengths) and lengths.min() >= 0 and lengths.max() < 2**16
    return lengths.astype(np.uint16) if fits else lengths


def _stable_order(keys: Array, descending: bool) -> Indices:
    if descending:
        keys = ~keys if keys.dtype.kind in "iu" else -keys
    return np.argsort(keys, kind="stable")
