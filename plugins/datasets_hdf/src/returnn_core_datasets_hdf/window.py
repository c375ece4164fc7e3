"""The option `window`: each frame with its neighbours side by side."""

import numbers

import attrs
import numpy as np

from returnn_core import Stream, UserError
from returnn_core.kit import Array


def odd_window(window: object) -> int:
    if not isinstance(window, numbers.Integral) or int(window) < 1:
        raise UserError(f"The option 'window' is {window!r}. Use a whole number that is 1 or more.")
    return int(window) | 1


def widened(stream: Stream | None, window: int) -> Stream:
    if stream is None or stream.dim is None or len(stream.shape) != 1:
        raise UserError("The option 'window' needs a dense key 'data' with one feature axis. Remove the option.")
    return attrs.evolve(stream, shape=(stream.dim * window,), dim=stream.dim * window)


def stack_frames(frames: Array, window: int) -> Array:
    length, dim = frames.shape
    padded = np.zeros((length + window - 1, dim), frames.dtype)
    padded[window // 2 : window // 2 + length] = frames
    return np.concatenate([padded[shift : shift + length] for shift in range(window)], axis=1)
