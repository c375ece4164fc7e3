"""What one file holds, checked against its length table."""

from typing import Any

import attrs
import h5py
import numpy as np

from returnn_core import Stream, UserError
from returnn_core.kit import Array, FilePath, error_context
from returnn_core_datasets_hdf.handles import H5_ERRORS, KnownFile, open_hdf
from returnn_core_datasets_hdf.storage import check_size, find_array

INPUTS = "inputs"
_REWRITE = "Write the file again."


@attrs.frozen
class StoredKey:
    name: str  # Of the array in the file.
    dtype: np.dtype[Any]  # In native byte order; `object` for strings.
    row_shape: tuple[int, ...]
    dim: int | None
    lengths: Array
    labels_name: str | None

    @property
    def stream(self) -> Stream:
        shape: tuple[int | None, ...] = self.row_shape
        if self.name != INPUTS and shape:
            shape = (*[None] * (len(shape) - 1), shape[-1])
        return Stream(self.dtype, shape, sparse=self.dtype.kind in "iu" and not shape, dim=self.dim)

    def __str__(self) -> str:
        return f"{self.dtype} with dim {self.dim} and the shape {('time', *self.row_shape)}".replace("'", "")


@attrs.frozen
class Layout:
    file: KnownFile
    keys: dict[str, StoredKey]  # In the order of the length table's columns.

    @property
    def sort_lengths(self) -> Array:
        if not self.keys:
            return np.zeros(0, np.int32)
        return next(iter(self.keys.values())).lengths

    @property
    def count(self) -> int:
        return len(self.sort_lengths)


def read_layout(path: FilePath, allow_external: bool = False) -> Layout:
    file = KnownFile.at(path)
    root = open_hdf(file.path)  # Closes with its last reference, which is much quicker than `close()`.
    with error_context(file.path):
        try:
            return Layout(file, _Inspection(root, allow_external).keys())
        except BaseException as error:
            root.close()  # The traceback would keep it open.
            if isinstance(error, H5_ERRORS):
                raise UserError(f"The file is damaged ({error}). Copy or write it again.") from None
            raise


class _Inspection:
    def __init__(self, root: h5py.File, allow_external: bool) -> None:
        self._root, self._allow_external = root, allow_external

    def keys(self) -> dict[str, StoredKey]:
        names = self._array_names()
        table = self._length_table(names)
        return {key: self._key(key, name, table[:, column]) for column, (key, name) in enumerate(names.items())}

    def _has(self, *path: str) -> bool:
        return all(self._root.id.links.exists("/".join(path[: n + 1]).encode()) for n in range(len(path)))

    def _array(self, name: str) -> h5py.Dataset:
        array = find_array(self._root, name, self._allow_external)
        if array is None:
            raise UserError(f"There is no array {name!r}. Use a file from SimpleHDFWriter or `returnn-core hdf-dump`.")
        return array

    def _count_tags(self) -> int:
        array = self._array("seqTags")
        check_size(array)
        if array.shape[0] and (not h5py.check_string_dtype(array.dtype) or array.size != array.shape[0]):
            raise UserError(f"'seqTags' holds {array.dtype} in the shape {array.shape}. Store a flat list of strings.")
        return int(array.shape[0])

    def _array_names(self) -> dict[str, str]:
        names = {}
        if self._has(INPUTS):
            names["data"] = INPUTS
        targets = []
        if self._has("targets", "data"):
            targets = sorted(self._root["targets/data"])
        if names and "data" in targets:
            raise UserError("Both 'inputs' and a target claim the key 'data'. Rename the target.")
        return names | {key: f"targets/data/{key}" for key in targets}

    def _length_table(self, names: dict[str, str]) -> Array:
        stored, tags = self._array("seqLengths"), self._count_tags()
        if stored.shape[0] != tags:
            raise UserError(f"'seqLengths' has {stored.shape[0]} rows, but 'seqTags' has {tags} tags. {_REWRITE}")
        if not tags:
            return np.zeros((0, len(names)), np.int32)
        if not names:
            raise UserError(f"There are {tags} tags, but neither 'inputs' nor targets. {_REWRITE}")
        if stored.dtype.kind not in "iu" or len(stored.shape) > 2:
            raise UserError(
                f"'seqLengths' holds {stored.dtype} in the shape {stored.shape}. Store a table of integers."
            )
        check_size(stored)
        table: Array = stored[...]
        if table.ndim == 1:
            return np.broadcast_to(table[:, None], (tags, len(names)))
        has_dummy_column = table.shape[1] == 2 and list(names.values()) == [INPUTS]
        if table.shape[1] != len(names) and not has_dummy_column:
            raise UserError(
                f"'seqLengths' has {table.shape[1]} columns for the {len(names)} keys {list(names)}. {_REWRITE}"
            )
        return table

    def _key(self, key: str, name: str, column: Array) -> StoredKey:
        array = self._array(name)
        is_text = h5py.check_string_dtype(array.dtype)
        if not is_text and array.dtype.kind not in "biufc":
            raise UserError(f"{name!r} holds {array.dtype}. Store numbers or strings.")
        dtype = np.dtype(object if is_text else array.dtype.name)
        rows, *row_shape = array.shape
        dim = None
        if row_shape:
            dim = row_shape[-1]
        elif dtype.kind in "iu":
            dim = self._declared_dim(key, name)
        labels = ("labels",) if name == INPUTS else ("targets", "labels", key)
        labels_name = "/".join(labels) if self._has(*labels) else None
        return StoredKey(name, dtype, tuple(row_shape), dim, _checked_lengths(column, name, rows), labels_name)

    def _declared_dim(self, key: str, name: str) -> int:
        if name == INPUTS:
            where, value = "'inputPattSize'", self._root.attrs.get("inputPattSize")
        else:
            sizes = self._root["targets/size"].attrs if self._has("targets", "size") else {}
            where, value = f"{key!r} of 'targets/size'", sizes.get(key)
        numbers = np.ravel(value)
        if numbers.dtype.kind not in "iuf" or not len(numbers):
            raise UserError(f"The attribute {where} is {value!r}. Set it to the number of classes of {name!r}.")
        return int(numbers[0])


def _checked_lengths(column: Array, name: str, rows: int) -> Array:
    lengths: Array = np.array(column, np.int32 if rows < 2**31 else np.int64)
    checked = lengths if column.dtype == lengths.dtype else column  # Conversion may wrap around.
    if len(checked) and (checked.min() < 0 or checked.max() > rows):
        position = int(np.argmax((checked < 0) | (checked > rows)))
        raise UserError(
            f"Row {position} of 'seqLengths' gives the length {checked[position]}, but {name!r} has {rows} frames. "
            + _REWRITE
        )
    total = int(lengths.sum(dtype=np.int64))
    if total != rows:
        raise UserError(f"'seqLengths' adds up to {total} frames for {name!r}, which has {rows}. {_REWRITE}")
    return lengths
