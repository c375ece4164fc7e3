"""From a padded batch with any number of dynamic axes to frames along one time axis."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array


def as_array(value: Any, what: str) -> Array:
    try:
        return np.asarray(value)
    except ValueError:
        raise UserError(f"The rows of {what} differ in shape. Pad them to one array.") from None


def axis_lengths(seq_len: Any, shape: tuple[int, ...]) -> Array:
    """The lengths as a table of sequences by dynamic axes, checked against the batch's `shape`."""
    by_axis = seq_len if isinstance(seq_len, Mapping) else {0: seq_len}
    if by_axis.keys() != set(range(len(by_axis))) or len(by_axis) >= len(shape):
        raise UserError(
            f"seq_len names the axes {list(by_axis)} of a batch with the shape {shape}. "
            "Name the leading axes of one sequence, counting from 0."
        )
    table = np.empty((shape[0], len(by_axis)), np.int32)
    for axis in range(len(by_axis)):
        lengths = as_array(by_axis[axis], "seq_len")
        if lengths.shape != shape[:1] or lengths.dtype.kind not in "iu" or lengths.min() < 0:
            raise UserError(
                f"seq_len of axis {axis} is {by_axis[axis]!r:.80}. "
                f"Give a whole number, 0 or more, for each of the {shape[0]} sequences."
            )
        if lengths.max() != shape[axis + 1]:
            raise UserError(
                f"The largest seq_len of axis {axis} is {lengths.max()}, but the batch has the shape {shape}. "
                "Pad it to the longest sequence exactly."
            )
        table[:, axis] = lengths
    return table


def without_padding(batch: Array, table: Array) -> Array:
    """A copy of the frames within the lengths, in C order. Without a dynamic axis, each sequence is one frame."""
    count, axes = table.shape
    inside = np.ones(count, bool)
    for axis in range(axes):
        within = np.arange(batch.shape[axis + 1]) < table[:, axis, None]
        inside = inside[..., None] & within.reshape(count, *[1] * axis, batch.shape[axis + 1])
    frames: Array = batch[inside]
    return frames
