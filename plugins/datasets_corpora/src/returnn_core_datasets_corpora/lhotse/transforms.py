"""The transforms that Lhotse applies to a recording when it loads it."""

import functools
import math
from typing import Annotated

import msgspec
import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array
from returnn_core_datasets_corpora.lhotse.schema import Rate, Transform, to_samples

# The low-pass filter of a change of speed: a sinc with this many zeros on each side, under a Hann window.
_SINC_ZEROS = 6
_ROLLOFF = 0.99


class Effect(msgspec.Struct, forbid_unknown_fields=True):
    def apply(self, samples: Array, rate: int) -> Array:
        """`rate` is that of the recording after all its transforms."""
        raise NotImplementedError

    def seconds_before(self, seconds: float, rate: int) -> float:
        """What a time or a duration of the result is in the input."""
        return seconds


class Volume(Effect):
    factor: float

    def apply(self, samples: Array, rate: int) -> Array:
        return samples * self.factor


class Speed(Effect):
    factor: Annotated[float, msgspec.Meta(ge=0.1, le=10)]

    def apply(self, samples: Array, rate: int) -> Array:
        return _resample(samples, max(1, round(rate * self.factor)), rate, with_sinc=True)

    def seconds_before(self, seconds: float, rate: int) -> float:
        samples = round(to_samples(seconds, rate) * self.factor, 8)
        if self.factor > 1:  # Lhotse then rounds a tie down.
            return math.ceil(samples - 0.5) / rate
        return math.floor(samples + 0.5) / rate


class Resample(Effect):
    source_sampling_rate: Rate
    target_sampling_rate: Rate

    def apply(self, samples: Array, rate: int) -> Array:
        return _resample(samples, self.source_sampling_rate, self.target_sampling_rate, with_sinc=False)

    def seconds_before(self, seconds: float, rate: int) -> float:
        return to_samples(seconds, self.source_sampling_rate) / self.source_sampling_rate


_EFFECTS: dict[str, type[Effect]] = {"Resample": Resample, "Speed": Speed, "Volume": Volume}


def parse_effect(transform: Transform) -> Effect:
    if transform.name not in _EFFECTS:
        raise UserError(
            f"the transform {transform.name!r} is not supported, only {', '.join(_EFFECTS)}. "
            "Let Lhotse store the audio, with save_audios or to_shar."
        )
    try:
        return msgspec.convert(transform.kwargs, _EFFECTS[transform.name], strict=False)
    except msgspec.ValidationError as error:
        raise UserError(f"the transform {transform.name!r}: {error}. Correct the entry.") from None


def _resample(samples: Array, rate: int, new_rate: int, with_sinc: bool) -> Array:
    """Not soxr, whose samples would differ from Lhotse's."""
    from scipy.signal import resample_poly  # It is slow to import, and many corpora have no transforms.

    if rate == new_rate or not len(samples):
        return samples
    common = math.gcd(rate, new_rate)
    up, down = new_rate // common, rate // common
    if not with_sinc:
        return np.asarray(resample_poly(samples, up, down))
    return np.asarray(resample_poly(samples, up, down, window=_sinc_filter(up, down).astype(samples.dtype)))


@functools.lru_cache(maxsize=16)
def _sinc_filter(up: int, down: int) -> Array:
    cutoff = _ROLLOFF / max(up, down)
    half = math.floor(_SINC_ZEROS / cutoff)
    times = np.arange(-half, half + 1) * cutoff
    return np.asarray(cutoff * np.sinc(times) * np.cos(np.pi * times / (2 * _SINC_ZEROS)) ** 2)
