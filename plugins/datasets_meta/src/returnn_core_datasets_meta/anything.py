"""AnythingDataset: zeros for any tag, in place of streams that do not exist yet."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from returnn_core import Dataset, Seq, Stream, UserError
from returnn_core.kit import (
    ORDER_OPTIONS,
    Array,
    DatasetOptions,
    Epoch,
    IndexedEpoch,
    Indices,
    Numbered,
    StreamEpoch,
    check_options,
    error_context,
    whole_number,
)
from returnn_core_datasets_meta.members import checked_dict

_FORM = "{key: {'dim': ..., 'shape': (None, ...), 'dtype': ...}}"


class AnythingDataset(Dataset):
    """Follows any imposed order, and is endless without one. Each axis of unknown size has the size 1."""

    def __init__(self, options: DatasetOptions, *, data_keys: Mapping[str, Mapping[str, Any]]) -> None:
        super().__init__(options)
        options.claim(*ORDER_OPTIONS, "_num_shards")  # All sequences are alike, so no order makes a difference.
        streams, self._zeros = {}, {}
        for key, entry in checked_dict(data_keys, "data_keys", _FORM).items():
            with error_context(f"The entry {key!r} of data_keys"):
                check_options(_describe, checked_dict(entry, "It", _FORM), "It")
                streams[key], self._zeros[key] = _describe(**entry)
        self.streams = streams

    def plan(self, number: int) -> Epoch:
        def produce(start: int, threads: int | None) -> Numbered:
            for position in count(start):
                index = position * self.options.num_shards + self.options.shard_index
                yield position, _copy(f"seq-{index}", self._zeros)

        return StreamEpoch(self, number, produce)

    def select(self, number: int, indices: Indices) -> Epoch:
        return self.select_tags(number, [f"seq-{position}" for position in range(len(indices))])

    def select_tags(self, number: int, tags: Sequence[str]) -> Epoch:
        return _Zeros(self, number, tags, self._zeros)


def _describe(shape: Any, dtype: str, dim: int | None = None, sparse: bool = False) -> tuple[Stream, Array]:
    """`shape` includes time."""
    if not isinstance(shape, list | tuple):
        raise UserError(f"shape is {shape!r}. Give the sizes of all axes, with None for time.")
    sizes = [1 if size is None else whole_number(size, "A size in shape", 0) for size in shape]
    try:
        zeros = np.zeros(sizes, "U1" if dtype == "string" else dtype)
    except TypeError:
        raise UserError(f"dtype is {dtype!r}. Use the name of a NumPy type, or 'string'.") from None
    return Stream(dtype, shape[1:], sparse, dim, has_time=bool(shape)), zeros


def _copy(tag: str, zeros: Mapping[str, Array]) -> Seq:
    return Seq(tag, {key: array.copy() for key, array in zeros.items()})


class _Zeros(IndexedEpoch):
    def __init__(self, dataset: Dataset, number: int, tags: Sequence[str], zeros: Mapping[str, Array]) -> None:
        super().__init__(dataset, number, len(tags))
        self._tags, self._zeros = tags, zeros

    def read(self, positions: Indices) -> list[Seq]:
        return [_copy(self._tags[position], self._zeros) for position in positions.tolist()]

    def lengths(self) -> Mapping[str, Array]:
        return {key: np.full(len(self), len(array)) for key, array in self._zeros.items() if array.ndim}
