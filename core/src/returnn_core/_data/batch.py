"""Padded batches."""

from collections.abc import Collection, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from returnn_core._data.source import Array, Indices, Seq
from returnn_core._errors import UserError, suggest
from returnn_core._stages import stage


@attrs.frozen
class Cursor:
    """A place in an epoch at which a batch begins.

    With bucketing or batch shuffling, resuming forms the batches again, skips `batches` of them, and ignores the rest.
    """

    position: int = 0
    chunk: int = 0  # How many chunks of the sequence at `position` are used up.
    batches: int = 0  # How many batches come before it.


@attrs.define
class Batch:
    """Several sequences with one array for each key."""

    tags: list[str]
    data: dict[str, Array]  # Axis 0 is the batch. Axis 1 is time, padded with zeros.
    lengths: dict[str, NDArray[np.int32]]  # For the keys of `data` that have a time axis.

    # `iter_batches` sets these.
    end: Cursor = Cursor()  # Where to start to get the batches after this one.
    complete_frac: float | None = None  # The share of the epoch's sequences up to this batch's last, if known.
    positions: Indices = attrs.field(default=np.zeros(0, np.int64))  # Of each row in the epoch.
    chunks: Sequence[tuple[int, int]] = ()  # With chunking: which chunk each row is, and of how many.


def pad(seqs: Sequence[Seq], keys: Collection[str]) -> Batch:
    """The batch of these sequences, with the data of `keys`."""
    batch = Batch([seq.tag for seq in seqs], {}, {})
    with stage("padding"):
        for key in keys:
            arrays = _arrays(seqs, key)
            if arrays[0].ndim == 0:
                batch.data[key] = np.stack(arrays)
                continue
            lengths = [len(array) for array in arrays]
            dtype = np.result_type(*{array.dtype for array in arrays})
            padded = np.zeros((len(arrays), max(lengths), *arrays[0].shape[1:]), dtype)
            for row, array in enumerate(arrays):
                padded[row, : len(array)] = array
            batch.data[key], batch.lengths[key] = padded, np.array(lengths, np.int32)
    return batch


def _arrays(seqs: Sequence[Seq], key: str) -> list[Array]:
    for seq in seqs:
        if key not in seq.data:
            raise UserError(f"The sequence {seq.tag!r} has no key {key!r}. {suggest(key, seq.data)}")
    arrays = [np.asarray(seq.data[key]) for seq in seqs]
    first = arrays[0]
    for seq, array in zip(seqs, arrays, strict=True):
        if array.ndim != first.ndim or (array.ndim > 1 and array.shape[1:] != first.shape[1:]):
            raise UserError(
                f"The key {key!r} has the shape {first.shape} in {seqs[0].tag!r}, but {array.shape} in "
                f"{seq.tag!r}. Only the first axis may vary within a batch: reshape the data, or use max_seqs=1."
            )
    return arrays
