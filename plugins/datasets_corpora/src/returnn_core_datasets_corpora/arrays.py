"""Stored arrays, such as features and alignments, as data keys."""

import io
import tokenize
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from returnn_core import BadSequenceError, Stream, UserError
from returnn_core.kit import Array, suggest, whole_number


def parse_npy(content: bytes) -> Array:
    """A `.npy` file of numbers. Pickles are refused."""
    try:
        array: Array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (ValueError, MemoryError, SyntaxError, tokenize.TokenError) as error:
        raise BadSequenceError(f"cannot read the NumPy array: {error}. Save it again, as plain numbers.") from None
    if array.dtype.kind not in "biuf":
        raise BadSequenceError(f"the NumPy array holds {array.dtype}. Save it as plain numbers.")
    return array


def check_array_options(arrays: Any, dims: Any, taken: Collection[str]) -> tuple[dict[str, str], dict[str, int]]:
    """The options `arrays` and `dims`. `taken` are the dataset's other keys."""
    for name, option in ("arrays", arrays), ("dims", dims):
        if option is not None and not isinstance(option, Mapping):
            raise UserError(f"{name} is {option!r:.80}. Use a dict with an entry for each data key.")
    arrays = {key: str(name) for key, name in (arrays or {}).items()}
    dims = {key: whole_number(dim, f"dims[{key!r}]", 1) for key, dim in (dims or {}).items()}
    for key in arrays.keys() & set(taken):
        raise UserError(f"arrays has the key {key!r}, which the dataset has already. Choose another.")
    for key in dims.keys() - arrays:
        raise UserError(f"dims has the key {key!r}, which is not in arrays. {suggest(key, arrays)}")
    return arrays, dims


def stream_like(example: Array, dim: int | None) -> Stream:
    """Whole numbers are labels, of `dim` classes. Time is the first axis, except in a float vector that has a `dim`."""
    if example.dtype.kind != "f":
        return Stream("int32", example.shape[1:], sparse=True, dim=dim, has_time=example.ndim > 0)
    if dim is None:
        return Stream("float32", example.shape[1:], has_time=example.ndim > 0)
    if example.ndim < 2:
        return Stream("float32", [dim], has_time=False)
    return Stream("float32", [*example.shape[1:-1], dim])


def fit_stream(array: Array, stream: Stream, key: str) -> Array:
    """The array with the stream's type. One that does not fit the stream is an error."""
    if stream.has_time and not array.size and array.ndim:
        return np.zeros([0, *(size or 0 for size in stream.shape)], stream.dtype)
    if array.ndim < stream.has_time or array.shape[stream.has_time :] != stream.shape:
        wanted = ", ".join(["time"] * stream.has_time + list(map(str, stream.shape)))
        raise BadSequenceError(f"{key!r} has the shape {array.shape} instead of ({wanted}). Make all of them alike.")
    converted = array.astype(stream.dtype, order="C")
    if not stream.sparse:
        return converted
    if not np.array_equal(converted, array):
        raise BadSequenceError(f"{key!r} has values that are not 32-bit whole numbers. Make all of them alike.")
    if stream.dim is not None and not 0 <= array.min() <= array.max() < stream.dim:
        raise BadSequenceError(
            f"{key!r} has labels from {array.min()} to {array.max()}, but {stream.dim} classes. Correct dims."
        )
    return converted
