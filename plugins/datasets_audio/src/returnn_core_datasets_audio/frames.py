"""The steps that follow feature extraction. Time is the first axis and the features are the last."""

import functools
import math
import os
from typing import Any

import numpy as np

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import Array, read_text

DELTA_WINDOW = 9

_PER_SEQ = "per_seq"
_MIN_PER_SEQ_STD_DEV = 0.01


def append_deltas(features: Array, orders: int) -> Array:
    if len(features) < DELTA_WINDOW:
        raise BadSequenceError(f"with_delta needs {DELTA_WINDOW} frames, but there are {len(features)}. Remove it.")
    complete = len(features) - DELTA_WINDOW + 1
    nearest_window = (np.arange(len(features)) - DELTA_WINDOW // 2).clip(0, complete - 1)
    parts = [features]
    for order in range(1, orders + 1):
        deltas = np.zeros_like(features[:complete])
        for shift, weight in enumerate(_delta_weights(order)):
            deltas += weight * features[shift : shift + complete]
        parts.append(deltas[nearest_window])
    return np.concatenate(parts, axis=-1)


@functools.cache
def _delta_weights(order: int) -> list[float]:
    """Savitzky-Golay: they give the highest derivative of the least-squares polynomial of this degree."""
    powers = np.vander(np.arange(DELTA_WINDOW) - DELTA_WINDOW // 2, order + 1)
    return [float(weight) * math.factorial(order) for weight in np.linalg.pinv(powers)[0]]


def stack_frames(features: Array, count: int) -> Array:
    padded = np.concatenate([features, *[features[-1:]] * (-len(features) % count)])
    # With several channels, this fills the rows in storage order. Models trained with RETURNN rely on that.
    return padded.reshape(len(padded) // count, *padded.shape[1:-1], count * padded.shape[-1])


class Normalization:
    def __init__(self, mean: Any, std_dev: Any, dim: int) -> None:
        self._mean = _statistic("norm_mean", mean, dim)
        self._std_dev = _statistic("norm_std_dev", std_dev, dim)
        if isinstance(self._std_dev, np.ndarray) and not self._std_dev.all():
            place = f" in {std_dev}" if isinstance(std_dev, str | os.PathLike) else ""
            raise UserError(f"norm_std_dev has a 0{place}, and nothing can be divided by that. Replace it with 1.")

    def __call__(self, features: Array) -> Array:
        if not len(features):
            return features
        if isinstance(self._mean, str) or isinstance(self._std_dev, str):
            # Along a contiguous axis NumPy sums pairwise, which is precise in float32 and rounds as RETURNN does.
            features = np.asfortranarray(features)
        if isinstance(self._mean, str):
            features = features - features.mean(axis=0)
        elif self._mean is not None:
            features = features - self._mean
        if isinstance(self._std_dev, str):
            features = features / features.std(axis=0).clip(_MIN_PER_SEQ_STD_DEV)
        elif self._std_dev is not None:
            features = features / self._std_dev
        return features


def _statistic(option: str, given: Any, dim: int) -> Array | str | None:
    if given is None or (isinstance(given, str) and given == _PER_SEQ):
        return given
    from_file = isinstance(given, str | os.PathLike)
    origin = f"{option} ({given})" if from_file else option
    try:
        values = np.asarray(_read_numbers(given) if from_file else given, np.float32)
    except (TypeError, ValueError):
        raise UserError(f"{option} is {given!r:.80}. Use a number, a vector, a file name or 'per_seq'.") from None
    if values.shape not in ((), (dim,)):
        raise UserError(
            f"{origin} has {values.size} values, but the features have {dim} dimensions. "
            "Give one for each, counting deltas but not join_frames."
        )
    if not np.isfinite(values).all():
        raise UserError(f"{origin} has values that are NaN or infinite. Compute the statistics again.")
    return values


def _read_numbers(path: str) -> list[float]:
    numbers: list[float] = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        try:
            numbers += map(float, line.partition("#")[0].split())
        except ValueError:
            raise UserError(f"{path}, line {number}: {line[:40]!r} is no number. Write one per line, as 0.5.") from None
    return numbers
