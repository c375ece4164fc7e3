"""Growing arrays of a file in large writes."""

import math
from collections.abc import Sequence
from typing import Any

import h5py
import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array
from returnn_core_datasets_hdf.strings import NO_LABELS, encode, fixed_width

TEXT = h5py.string_dtype("utf-8")

_BUFFER_BYTES = 1 << 20
_BUFFER_PIECES = 1 << 12
_CHUNK_BYTES = 1 << 16  # Readers that go through HDF5 load whole chunks, so larger ones slow down shuffled epochs.
_MIN_CHUNK_BYTES = 1 << 12


def stored_dtype(dtype: Any, key: str) -> np.dtype[Any]:
    try:
        given = np.dtype(object if isinstance(dtype, str) and dtype == "string" else dtype)
    except TypeError:
        given = np.dtype(np.void)
    if given.kind not in "biufcOSU":
        raise UserError(f"The key {key!r} has the dtype {dtype}. Use numbers or strings.")
    return np.dtype(TEXT if given.kind in "OSU" else given.name)


class Appender:
    """One array. `conform` checks rows without any effect, so that a caller can check all keys before adding any."""

    def __init__(self, name: str, dtype: np.dtype[Any], row_shape: tuple[int, ...], rows: int = 0) -> None:
        self.name, self.dtype, self.row_shape, self.rows = name, dtype, row_shape, rows
        self._pieces: list[Array] = []
        self._buffered_bytes = 0

    def conform(self, rows: Array, key: str) -> Array:
        """`rows` in this array's dtype. Floats may be rounded; no other value may change."""
        if rows.shape[1:] != self.row_shape:
            raise UserError(
                f"The frames of {key!r} have the shape {rows.shape[1:]}, but {self.row_shape} is expected. "
                "Only the time axis may vary."
            )
        if self.dtype.hasobject:
            return np.array(encode(rows.ravel().tolist(), f"value of {key!r}"), object).reshape(rows.shape)
        if rows.dtype == self.dtype:
            return rows
        if rows.dtype.kind in "biuf" or rows.dtype.kind == self.dtype.kind:
            with np.errstate(invalid="ignore", over="ignore"):
                cast = rows.astype(self.dtype)
            if self.dtype.kind in "fc" and np.array_equal(np.isfinite(cast), np.isfinite(rows)):
                return cast
            if np.array_equal(cast, rows):
                return cast
        raise UserError(
            f"{key!r} is stored as {self.dtype}, which cannot hold these {rows.dtype} values. Convert them."
        )

    def add(self, rows: Array, root: h5py.File) -> None:
        """Keeps `rows` for a while, so the caller must not change them."""
        self._pieces.append(rows)
        self._buffered_bytes += rows.nbytes
        self.rows += len(rows)
        if self._buffered_bytes >= _BUFFER_BYTES or len(self._pieces) >= _BUFFER_PIECES:
            self.flush(root)

    def flush(self, root: h5py.File) -> None:
        array = root[self.name] if self.name in root else self._create(root)
        if self._pieces:
            block = self._pieces[0] if len(self._pieces) == 1 else np.concatenate(self._pieces)
            array.resize(self.rows, axis=0)
            if block.size:
                array[self.rows - len(block) :] = block
        self._pieces, self._buffered_bytes = [], 0

    def _create(self, root: h5py.File) -> h5py.Dataset:
        """With chunks of whole rows, no larger than a small file needs."""
        width = tuple(max(1, size) for size in self.row_shape)
        chunk_bytes = min(max(self._buffered_bytes, _MIN_CHUNK_BYTES), _CHUNK_BYTES)
        chunks = (max(1, chunk_bytes // (math.prod(width) * self.dtype.itemsize)), *width)
        return root.create_dataset(
            self.name, (0, *self.row_shape), self.dtype, chunks=chunks, maxshape=(None,) * len(chunks)
        )


def target_array_name(key: object) -> str:
    if not isinstance(key, str) or key in ("", ".") or "/" in key or "\0" in key:
        raise UserError(f"An HDF file cannot hold the key {key!r}. Use a name without '/'.")
    return f"targets/data/{key}"


def describe_target(root: h5py.File, key: str, dim: int, ndim: int, labels: Sequence[bytes] | None) -> None:
    root.require_group("targets/size").attrs[key] = [dim, ndim]
    root[f"targets/labels/{key}"] = fixed_width(labels or encode(NO_LABELS, "label"))
