"""Padded batches."""

from collections.abc import Collection, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from returnn_core._data.source import Array, Seq
from returnn_core._errors import UserError, suggest
from returnn_core._stages import stage


@attrs.frozen
class Cursor:
    """A place in an epoch at which a batch begins."""

    position: int = 0
    chunk: int = 0  # How many chunks of the sequence at `position` are used up.
    batches: int = 0  # Where batches leave the epoch's order: how many are done. `position` is then only a guide.


@attrs.define
class Batch:
    tags: list[str]
    data: dict[str, Array]  # Axis 0 is the batch. Axis 1 is time, padded with zeros.
    lengths: dict[str, NDArray[np.int32]]  # For the keys of `data` that have a time axis.

    # `iter_batches` sets these two.
    end: Cursor = Cursor()  # Where to start to get the batches after this one.
    complete_frac: float | None = None  # The share of the epoch's sequences up to this batch's last, if known.


def pad(seqs: Sequence[Seq], keys: Collection[str]) -> Batch:
    with stage("padding"):
        return _pad(seqs, keys)


def _pad(seqs: Sequence[Seq], keys: Collection[str]) -> Batch:
    batch = Batch([seq.tag for seq in seqs], {}, {})
    for key in keys:
        arrays = [_array(seq, key) for seq in seqs]
        first = arrays[0]
        for seq, array in zip(seqs, arrays, strict=True):
            if array.ndim != first.ndim or array.shape[1:] != first.shape[1:]:
                raise UserError(
                    f"The key {key!r} has the shape {first.shape} in {seqs[0].tag!r}, but {array.shape} in "
                    f"{seq.tag!r}. Only the first axis may vary within a batch: reshape the data, or use max_seqs=1."
                )
        if first.ndim == 0:
            batch.data[key] = np.stack(arrays)
            continue
        lengths = [len(array) for array in arrays]
        dtype = np.result_type(*{array.dtype for array in arrays})
        padded = np.zeros((len(arrays), max(lengths), *first.shape[1:]), dtype)
        for row, array in enumerate(arrays):
            padded[row, : len(array)] = array
        batch.data[key], batch.lengths[key] = padded, np.array(lengths, np.int32)
    return batch


def _array(seq: Seq, key: str) -> Array:
    if key not in seq.data:
        raise UserError(f"The sequence {seq.tag!r} has no key {key!r}. {suggest(key, seq.data)}")
    return np.asarray(seq.data[key])
