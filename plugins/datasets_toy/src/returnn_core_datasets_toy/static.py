"""StaticDataset: sequences that are given in the config. A plain `Source`, to which the core adds the ordering."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core import EpochContext, Seq, Stream, UserError
from returnn_core.kit import Array, Indices, suggest


class StaticDataset:
    """`data` is a list of `{key: array}`, with time as the first axis. `output_dim` is `{key: (dim, ndim)}`."""

    def __init__(
        self,
        data: Sequence[Mapping[str, Any]],
        target_list: Sequence[str] | None = None,
        input_dim: int | None = None,
        output_dim: int | Mapping[str, int | Sequence[int]] | None = None,
    ) -> None:
        if not isinstance(data, Sequence) or not data or not all(isinstance(seq, Mapping) and seq for seq in data):
            raise UserError("data has to be a list of one or more dicts from key to array.")
        if target_list is not None and not (_is_list(target_list) and all(isinstance(k, str) for k in target_list)):
            raise UserError(f"target_list is {target_list!r:.60}. Use a list of keys.")
        if input_dim is not None and not _is_size(input_dim):
            raise UserError(f"input_dim is {input_dim!r:.60}. Use a whole number.")
        self._seqs = [{key: _array(seq[key], f"data[{i}][{key!r}]") for key in seq} for i, seq in enumerate(data)]
        first = self._seqs[0]
        dims: dict[str, int | Sequence[int]] = {}
        if isinstance(output_dim, Mapping):
            dims.update(output_dim)
        elif output_dim:
            dims["classes"] = output_dim
        if input_dim:
            dims.setdefault("data", input_dim)
        for key in sorted({*dims, *(target_list or ())} - first.keys(), key=str):
            raise UserError(f"The options name the key {key!r}, which the data does not have. {suggest(key, first)}")
        for index, seq in enumerate(self._seqs):
            if seq.keys() != first.keys():
                raise UserError(
                    f"data[{index}] has the keys {list(seq)}, but data[0] has {list(first)}. Make them alike."
                )
        self.streams = {key: _describe(key, [seq[key] for seq in self._seqs], dims.get(key)) for key in first}
        if target_list is None:
            target_list = [key for key in first if key != "data"]
        self.target_keys = list(target_list)

    def __len__(self) -> int:
        return len(self._seqs)

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        # `astype` copies, so whoever changes an array in place does not change the next epoch.
        return [
            Seq(f"seq-{index}", {key: self._seqs[index][key].astype(s.dtype) for key, s in self.streams.items()})
            for index in indices.tolist()
        ]

    # The rest is optional. It lets the core filter, sort and plan batches without reading.

    def tags(self) -> list[str]:
        return [f"seq-{index}" for index in range(len(self))]

    def lengths(self) -> dict[str, Array]:
        return {key: np.array([len(seq[key]) for seq in self._seqs]) for key in self.streams}


def _is_list(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str)


def _is_size(value: Any) -> bool:
    return isinstance(value, int | np.integer) and bool(value >= 0)


def _array(value: Any, place: str) -> Array:
    try:
        return np.asarray(value)
    except ValueError:
        raise UserError(f"{place} has rows of different lengths. Make them alike.") from None


def _describe(key: str, arrays: list[Array], declared: Any) -> Stream:
    first = arrays[0]
    if first.ndim == 0 or first.dtype.kind not in "biuf":
        raise UserError(f"data[0][{key!r}] is {first!r:.60}. Use an array of numbers with time as its first axis.")
    for index, array in enumerate(arrays):
        same_axes = array.ndim == first.ndim and array.shape[1:][-1:] == first.shape[1:][-1:]
        if not same_axes or (array.size and not np.can_cast(array.dtype, first.dtype, "same_kind")):
            raise UserError(
                f"data[{index}][{key!r}] is {array.dtype} of shape {array.shape}, "
                f"but the first is {first.dtype} of shape {first.shape}. Make them alike."
            )
    dim, ndim = declared, first.ndim
    if _is_list(declared) and len(declared) == 2:
        dim, ndim = declared
    if dim is not None and not _is_size(dim):
        raise UserError(f"output_dim declares {key!r} as {declared!r:.60}. Use a whole number, or (dim, ndim).")
    if ndim != first.ndim or (ndim > 1 and dim not in (None, first.shape[-1])):
        raise UserError(f"{key!r} is declared as {(dim, ndim)}, but has the shape {first.shape}. Correct (dim, ndim).")
    if ndim == 1:
        return Stream(first.dtype, sparse=True, dim=dim)
    sizes = ({array.shape[axis] for array in arrays} for axis in range(1, ndim))
    return Stream(first.dtype, [size.pop() if len(size) == 1 else None for size in sizes])
