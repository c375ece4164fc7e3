"""The options `speed`, `reverb` and `noise`. Samples have time as their first axis, and all channels fare alike."""

import math
import numbers
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, TypeAlias

import numpy as np

from returnn_core import BadSequenceError, UserError, open_dataset
from returnn_core.kit import Array, IndexedEpoch, check_options, dataset_dict, error_context, whole_number
from returnn_core_datasets_audio.resampling import resample

Effect: TypeAlias = Callable[[Array, int, np.random.RandomState], Array]

_MIN_SPEED = 0.1
_MAX_SPEED = 10.0
_MAX_SNR = 200.0  # Decibels, either way. Beyond this, float32 overflows.


def open_effects(speed: Any, reverb: Any, noise: Any, resources: ExitStack) -> list[Effect]:
    """The effects that are asked for, in the order of a real room. Their datasets close with `resources`."""
    effects: list[Effect] = []
    if speed is not None:
        effects.append(_Speed(speed))
    for name, effect, options in (("reverb", _Reverb, reverb), ("noise", _Noise, noise)):
        if options is None:
            continue
        if not isinstance(options, Mapping):
            raise UserError(f"{name} is {options!r:.80}. Use a dict with 'dataset', or None.")
        check_options(effect, options, name)
        with error_context(name):
            effects.append(effect(resources, **options))
    return effects


class _Speed:
    def __init__(self, factors: Any) -> None:
        self._factors = _numbers(factors, _MIN_SPEED, _MAX_SPEED)
        if not self._factors:
            raise UserError(
                f"speed is {factors!r:.80}. List factors from {_MIN_SPEED} to {_MAX_SPEED}, such as [0.9, 1.0, 1.1]."
            )

    def __call__(self, samples: Array, rate: int, random: np.random.RandomState) -> Array:
        factor = self._factors[random.randint(len(self._factors))]
        return resample(samples, rate * factor, rate)


class _Reverb:
    def __init__(
        self, resources: ExitStack, /, dataset: Any, probability: float = 1.0, sample_rate: int | None = None
    ) -> None:
        self._probability = _probability(probability)
        self._responses = _Sounds(dataset, sample_rate, "reverb", resources)

    def __call__(self, samples: Array, rate: int, random: np.random.RandomState) -> Array:
        from scipy.signal import fftconvolve  # It takes a second to import.

        if random.uniform() >= self._probability or not len(samples):
            return samples
        response = self._responses.draw(rate, random)
        # Without the delay of the direct sound, the speech stays where its alignments have it.
        delay = int(np.abs(response).argmax())
        wet: Array = fftconvolve(samples, _for_each_channel(response, samples), axes=0)[delay : delay + len(samples)]
        return _with_power(wet, _power(samples))


class _Noise:
    def __init__(
        self,
        resources: ExitStack,
        /,
        dataset: Any,
        snr: Any = (10, 20),
        probability: float = 1.0,
        sample_rate: int | None = None,
    ) -> None:
        self._snr = _numbers(snr, -_MAX_SNR, _MAX_SNR)
        if len(self._snr) not in (1, 2) or self._snr[0] > self._snr[-1]:
            raise UserError(f"snr is {snr!r:.80}. Give decibels, or their lowest and highest value, such as [10, 20].")
        self._probability = _probability(probability)
        self._noises = _Sounds(dataset, sample_rate, "noise", resources)

    def __call__(self, samples: Array, rate: int, random: np.random.RandomState) -> Array:
        if random.uniform() >= self._probability or not len(samples):
            return samples
        noise = _random_stretch(self._noises.draw(rate, random), len(samples), random)
        snr = random.uniform(self._snr[0], self._snr[-1])
        noise = _with_power(noise, _power(samples) / 10 ** (snr / 10))
        noisy: Array = samples + _for_each_channel(noise, samples)
        return noisy


class _Sounds:
    """The sequences of another dataset, whose key `data` has the samples of one channel."""

    def __init__(self, spec: Any, sample_rate: int | None, name: str, resources: ExitStack) -> None:
        spec = dataset_dict(spec)
        self._rate = _rate_of(spec, sample_rate)
        dataset = open_dataset(spec, name=name)
        if dataset is not spec:  # A dataset that was open already belongs to the user.
            resources.enter_context(dataset)
        stream = dataset.streams.get("data")
        if stream is None or stream.sparse or not stream.has_time or set(stream.shape) - {1}:
            raise UserError(
                "its dataset has to give the samples of one channel as 'data'. "
                "Use audio={'features': 'raw', 'mix_down': True, 'sample_rate': ...} there."
            )
        epoch = dataset.epoch(1)
        if not isinstance(epoch, IndexedEpoch) or not len(epoch):
            raise UserError("its dataset is empty or can only be read in order. Use one such as OggZipDataset.")
        self._name = name
        self._epoch = epoch

    def draw(self, rate: int, random: np.random.RandomState) -> Array:
        with error_context(self._name):
            (seq,) = self._epoch.read(np.array([random.randint(len(self._epoch))]))
            samples = resample(np.asarray(seq.data["data"], np.float32).reshape(-1), self._rate, rate)
            if not samples.any():
                raise BadSequenceError(f"{seq.tag!r} is empty or silent. Remove it from that dataset.")
        return samples


def _rate_of(spec: Any, given: int | None) -> int:
    stated = None
    if isinstance(spec, Mapping) and isinstance(spec.get("audio"), Mapping):
        stated = spec["audio"].get("sample_rate")
    if not given and not stated:
        raise UserError(
            "the sample rate of its dataset is not known. Set sample_rate in that dataset's audio, or beside 'dataset'."
        )
    if given and stated and given != stated:
        raise UserError(f"sample_rate is {given}, but its dataset gives {stated} Hz. Remove the former.")
    return whole_number(given or stated, "sample_rate", least=1)


def _random_stretch(noise: Array, length: int, random: np.random.RandomState) -> Array:
    """Noise that is too short is repeated."""
    if len(noise) < length:
        return np.resize(np.roll(noise, random.randint(len(noise))), length)
    start = random.randint(len(noise) - length + 1)
    return noise[start : start + length]


def _for_each_channel(sound: Array, samples: Array) -> Array:
    return sound if samples.ndim == 1 else sound[:, None]


def _power(samples: Array) -> float:
    return float(np.mean(np.square(samples), dtype=np.float64))


def _with_power(samples: Array, power: float) -> Array:
    """Silence stays as it is."""
    present = _power(samples)
    if not present:
        return samples
    return samples * math.sqrt(power / present)


def _probability(value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise UserError(f"probability is {value!r:.80}. Use a number from 0 to 1.")
    return float(value)


def _numbers(given: Any, least: float, most: float) -> list[float]:
    """A number or a list of them. Empty if any is something else, or is out of range."""
    values = list(given) if isinstance(given, list | tuple | np.ndarray) else [given]
    for value in values:
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or not least <= float(value) <= most:
            return []
    return [float(value) for value in values]
