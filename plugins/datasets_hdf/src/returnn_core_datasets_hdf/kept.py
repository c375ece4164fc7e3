"""A key with short sequences is kept in memory, as a read for each would cost more than its bytes do."""

import math
from collections.abc import Sequence

import numpy as np

from returnn_core import Stream
from returnn_core.kit import Array, Indices
from returnn_core_datasets_hdf.rows import Rows

_MAX_BYTES = 1 << 27
_MAX_SPARSE_BYTES = 1 << 29  # Text has the shortest sequences and the most of them, so it gains the most.
_MAX_BYTES_PER_SEQ = 1 << 12
_BLOCK_BYTES = 1 << 22


def load_if_small(
    files: Sequence[Rows], bounds: Indices, seqs: int, stream: Stream, row_shape: tuple[int, ...]
) -> Array | None:
    """All rows of the key, of which file n has those from `bounds[n]` to `bounds[n + 1]`. None if they take too much.

    Class indices come in the narrowest type that holds them.
    """
    stored = np.dtype(stream.dtype)
    shape = (int(bounds[-1]), *row_shape)
    size = math.prod(shape) * stored.itemsize
    if stored.hasobject or not 0 < size <= _MAX_BYTES_PER_SEQ * seqs:
        return None
    if stream.sparse and stream.dim and stream.dim > 0:
        narrow = min(stored, np.min_scalar_type(stream.dim - 1), key=lambda dtype: dtype.itemsize)
        if shape[0] * narrow.itemsize > _MAX_SPARSE_BYTES:
            return None
        whole = np.empty(shape, narrow)
        if _fill(whole, files, bounds, stored):
            return whole
    if size > _MAX_BYTES:
        return None
    whole = np.empty(shape, stored)
    _fill(whole, files, bounds, stored)
    return whole


def _fill(whole: Array, files: Sequence[Rows], bounds: Indices, stored: np.dtype[np.generic]) -> bool:
    """False if a value does not fit into the type of `whole`, as an index outside its key's dim may not."""
    for number, rows in enumerate(files):
        part = whole[bounds[number] : bounds[number + 1]]
        if part.dtype == stored:
            rows.read_all_into(part)
            continue
        step = _BLOCK_BYTES // stored.itemsize
        for start in range(0, len(part), step):
            room = part[start : start + step]
            block = np.empty(room.shape, stored)
            rows.read_all_into(block, start)
            room[...] = block
            if not np.array_equal(room, block):
                return False
    return True
