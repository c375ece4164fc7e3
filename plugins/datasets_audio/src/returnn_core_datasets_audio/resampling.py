"""Changing the sample rate."""

import numpy as np
import soxr

from returnn_core import BadSequenceError
from returnn_core.kit import Array

_MAX_RATIO = 1000  # A damaged header may claim 1 Hz, and the result would fill the memory.


def resample(samples: Array, rate: float, new_rate: float) -> Array:
    """Float samples, shaped (time,) or (time, channels), at another rate. This is soxr at its high quality."""
    if rate == new_rate:
        return samples
    if not 1 / _MAX_RATIO < new_rate / rate < _MAX_RATIO:
        raise BadSequenceError(f"cannot resample from {rate} Hz to {new_rate} Hz. Check both rates.")
    return np.asarray(soxr.resample(samples, rate, new_rate))
