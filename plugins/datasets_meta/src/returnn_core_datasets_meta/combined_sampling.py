"""CombinedDataset's `sampling_sizes` and `weights`: each epoch takes the next stretch of each member."""

import math
import numbers
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from returnn_core import Dataset, UserError
from returnn_core.kit import DatasetOptions, Indices, whole_number
from returnn_core_datasets_meta.members import checked_dict


class Sampling:
    """`amounts` has, for each member, a number of sequences, or with `is_relative` a share of the whole pool."""

    def __init__(self, options: DatasetOptions, amounts: Sequence[Fraction], is_relative: bool) -> None:
        options.refuse("partition_epoch", remedy="With sampling_sizes or weights, set it on the members.")
        self._shard, self._shards = options.shard_index, options.num_shards
        self._amounts, self._is_relative = amounts, is_relative

    @classmethod
    def parse(cls, options: DatasetOptions, names: Sequence[str], sizes: Any, weights: Any) -> "Sampling | None":
        if sizes is not None and weights is not None:
            raise UserError("sampling_sizes and weights would both decide each member's share. Remove one of them.")
        if weights is not None:
            return cls(options, _shares(weights, names), is_relative=True)
        if sizes is None:
            return None
        by_name = sizes if isinstance(sizes, Mapping) else dict.fromkeys(names, sizes)
        checked_dict(by_name, "sampling_sizes", "{name: count}", names)
        counts = [whole_number(by_name.get(name), f"The entry {name!r} of sampling_sizes", 0) for name in names]
        return cls(options, [Fraction(count) for count in counts], is_relative=False)

    def __str__(self) -> str:
        return " : ".join(f"{float(amount):.10g}" for amount in self._amounts)

    def places(self, number: int, members: Sequence[Dataset], sizes: Sequence[int]) -> list[Indices]:
        """For each member, whose epoch has `size` sequences in this shard, the positions to take from it."""
        totals = [self._total(member, size) for member, size in zip(members, sizes, strict=True)]
        scale = sum(totals) if self._is_relative else 1
        places = []
        for member, amount, total in zip(members, self._amounts, totals, strict=True):
            # Rounding the running sum gives even a tiny share its turn.
            start, stop = (math.floor(epochs * amount * scale) for epochs in (number - 1, number))
            draws = np.arange(start, stop if total else start)
            places.append(self._own_places(member, draws, max(total, 1)))
        return places

    def _own_places(self, member: Dataset, draws: Indices, total: int) -> Indices:
        """The draws go to the shards in turn, so that none starves."""
        places: Indices = draws % total
        if is_whole(member):
            return np.compress(draws % self._shards == self._shard, places)
        return np.compress(places % self._shards == self._shard, places) // self._shards

    def _total(self, member: Dataset, size: int) -> int:
        """The size of the member's epoch over all shards. Unless that is its corpus, they count as equally long."""
        if is_whole(member):
            return size
        if member.corpus is not None and len(range(self._shard, len(member.corpus), self._shards)) == size:
            return len(member.corpus)
        return size * self._shards


def is_whole(member: Dataset) -> bool:
    """Whether every shard of its wrapper sees all of it."""
    return member.options.num_shards == 1 and not member.divides_by_rank


def _shares(weights: Any, names: Sequence[str]) -> list[Fraction]:
    given = checked_dict(weights, "weights", "{name: weight}", names)
    values = []
    for name in names:
        weight = given.get(name)
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            raise UserError(f"The entry {name!r} of weights is {weight!r}. Use a number that is 0 or more.")
        values.append(Fraction(str(float(weight))))  # 0.1 is to be a tenth exactly.
    if not any(values):
        raise UserError("All weights are 0. Give at least one member a weight above 0.")
    return [value / sum(values) for value in values]
