"""The way from samples to features: the `audio` option of all datasets of recordings."""

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import Array, check_options, log, stage, suggest
from returnn_core_datasets_audio import resampling
from returnn_core_datasets_audio.augmentation import RandomPermute
from returnn_core_datasets_audio.decoding import decode
from returnn_core_datasets_audio.effects import open_effects
from returnn_core_datasets_audio.frames import DELTA_WINDOW, Normalization, append_deltas, stack_frames
from returnn_core_datasets_audio.spectra import NEED_FLOAT64, SPECTRAL_FEATURES, Framing

_UNSUPPORTED = ("f0", "raw_ogg")


class AudioFeatures:
    """Turns audio into float32 features. The arguments, in RETURNN's order, are the options of docs/audio.md."""

    def __init__(
        self,
        window_len: float = 0.025,
        step_len: float = 0.01,
        num_feature_filters: int | None = None,
        with_delta: bool | int = False,
        norm_mean: Any = None,
        norm_std_dev: Any = None,
        features: str | Callable[..., Array] = "mfcc",
        feature_options: Mapping[str, Any] | None = None,
        random_permute: bool | Mapping[str, float] | None = None,
        random_state: np.random.RandomState | None = None,
        raw_ogg_opts: None = None,
        pre_process: Callable[..., Array] | None = None,
        post_process: Callable[..., Array] | None = None,
        sample_rate: int | None = None,
        num_channels: int | None = None,
        peak_normalization: bool = True,
        preemphasis: float | None = None,
        join_frames: int | None = None,
        *,
        resample: bool = False,
        mix_down: bool = False,
        speed: float | Sequence[float] | None = None,
        reverb: Mapping[str, Any] | None = None,
        noise: Mapping[str, Any] | None = None,
    ) -> None:
        self.features = features
        self.feature_options = dict(feature_options or {})
        self.window_len = _seconds("window_len", window_len)
        self.step_len = _seconds("step_len", step_len)
        usual_dim = 1 if self._is_raw else 40
        self.num_feature_filters = _count("num_feature_filters", num_feature_filters) or usual_dim
        self.with_delta = _count("with_delta", with_delta, most=DELTA_WINDOW - 1) or 0
        self.sample_rate = _count("sample_rate", sample_rate)
        self.num_channels = _count("num_channels", num_channels)
        self.join_frames = _count("join_frames", join_frames)
        self.resample = resample
        self.mix_down = mix_down
        self.peak_normalization = peak_normalization
        self.preemphasis = preemphasis
        self.pre_process = pre_process
        self.post_process = post_process
        self.random_state = random_state
        self._check_features()
        self._check_conversion()
        self._check_steps(raw_ogg_opts)
        self._permute = RandomPermute(random_permute) if random_permute else None
        self._normalize = Normalization(norm_mean, norm_std_dev, self.num_feature_filters * (self.with_delta + 1))
        with ExitStack() as resources:
            self._effects = open_effects(speed, reverb, noise, resources)
            self._resources = resources.pop_all()
        expects_float64 = bool(self._permute or pre_process or callable(features))
        self.is_random = expects_float64 or bool(self._effects)
        self.needs_exact_samples = features in NEED_FLOAT64
        self.sample_dtype = "float64" if expects_float64 or self.needs_exact_samples else "float32"

    def close(self) -> None:
        """Close the datasets of `reverb` and `noise`."""
        self._resources.close()

    def get_feature_dimension(self) -> int:
        """The size of the features' last axis, with deltas and joined frames."""
        return self.num_feature_filters * (self.with_delta + 1) * (self.join_frames or 1)

    def get_audio_features_from_raw_bytes(self, raw_bytes: bytes | BinaryIO, seq_name: str | None = None) -> Array:
        """The features of an audio file, given as its content or as an open file."""
        content = raw_bytes.read() if hasattr(raw_bytes, "read") else bytes(raw_bytes)
        return self.get_audio_features(*decode(content, self.sample_dtype, exact=self.needs_exact_samples), seq_name)

    def get_audio_features(
        self,
        audio: Array,
        sample_rate: int,
        seq_name: str | None = None,
        *,
        random_state: np.random.RandomState | None = None,
    ) -> Array:
        """The features of samples shaped (time,) or (time, channels), which stay unchanged.

        Threads may call this at once, if each brings its own `random_state` where `is_random` is set.
        """
        random_state = random_state or self.random_state
        if random_state is None and self.is_random:
            random_state = self.random_state = np.random.RandomState(0)
        samples = self._with_channels(np.asarray(audio, self.sample_dtype))
        samples, sample_rate = self._with_rate(samples, sample_rate)
        if random_state:
            for effect in self._effects:
                samples = effect(samples, sample_rate, random_state)
        samples = self._prepare(samples)
        if self._permute and random_state:
            samples = self._permute(samples, sample_rate, random_state)
        if self.pre_process:
            with stage("callbacks"):
                result = self.pre_process(audio=samples, sample_rate=sample_rate, random_state=random_state)
            samples = _returned("pre_process", result, samples.shape)
        features = self._normalize(self._extract(samples, sample_rate, random_state))
        if self.join_frames:
            features = stack_frames(features, self.join_frames)
        if self.post_process:
            with stage("callbacks"):
                features = _returned("post_process", self.post_process(features, seq_name=seq_name), features.shape)
        return np.ascontiguousarray(features, np.float32)

    @property
    def _is_raw(self) -> bool:
        return self.features == "raw"

    def _with_rate(self, samples: Array, rate: int) -> tuple[Array, int]:
        if self.sample_rate is None or self.sample_rate == rate:
            return samples, rate
        if not self.resample:
            raise BadSequenceError(
                f"the audio has {rate} Hz, but sample_rate is {self.sample_rate}. "
                "Set resample=True in audio, or change sample_rate."
            )
        return resampling.resample(samples, rate, self.sample_rate), self.sample_rate

    def _with_channels(self, samples: Array) -> Array:
        """One channel has no axis of its own."""
        if samples.ndim == 1:
            samples = samples[:, None]
        if samples.ndim != 2:
            raise UserError(f"The samples have the shape {samples.shape}. Give (time,) or (time, channels).")
        if self.mix_down and samples.shape[1] > 1:
            samples = samples.mean(axis=1, keepdims=True)
        channels = samples.shape[1]
        if channels != (self.num_channels or 1):
            raise BadSequenceError(
                f"the audio has {channels} channel(s), but num_channels is {self.num_channels}. "
                f"Set mix_down=True in audio, or use features='raw' with num_channels={channels}."
            )
        if channels == 1:
            return samples[:, 0]
        return samples

    def _prepare(self, samples: Array) -> Array:
        """Always a new array, since callbacks may write to it."""
        if self.preemphasis:
            samples = np.concatenate([samples[:1], samples[1:] - float(self.preemphasis) * samples[:-1]])
        if self.peak_normalization and len(samples):
            peak = max(samples.max(), -samples.min())
            if peak:
                return np.asarray(samples / peak)
        return samples.copy()

    def _extract(self, samples: Array, rate: int, random_state: np.random.RandomState | None) -> Array:
        dim = self.num_feature_filters
        if callable(self.features):
            settings = {"window_len": self.window_len, "step_len": self.step_len, "num_feature_filters": dim}
            with stage("callbacks"):
                result = self.features(
                    audio=samples, sample_rate=rate, random_state=random_state, **settings | self.feature_options
                )
            features = _returned("features", result, (0, dim))
        elif self.num_channels:
            features = samples.reshape(len(samples), self.num_channels, 1)
        elif self._is_raw:
            features = samples[:, None]
        else:
            framing = Framing(rate, int(self.window_len * rate), int(self.step_len * rate))
            if not framing.window or not framing.step:
                raise UserError(f"window_len or step_len is shorter than one sample at {rate} Hz. Raise it.")
            samples = np.asarray(samples, np.float64 if self.features in NEED_FLOAT64 else np.float32)
            features = SPECTRAL_FEATURES[self.features](samples, framing, dim, **self.feature_options)
        features = np.asarray(features, np.float32)
        if self.with_delta:
            return append_deltas(features, self.with_delta)
        return features

    def _check_features(self) -> None:
        features, dim = self.features, self.num_feature_filters
        if self.num_channels and not self._is_raw:
            raise UserError(f"num_channels works with features='raw' only, not with {features!r}. Remove it.")
        if callable(features):
            return
        if self._is_raw:
            if dim != 1:
                raise UserError(f"num_feature_filters is {dim}, but raw features have one dimension. Remove it.")
            if self.feature_options:
                log.warning("features='raw' takes no feature_options, so %r has no effect.", self.feature_options)
            return
        if features in _UNSUPPORTED:
            raise UserError(f"features={features!r} is not supported. Pass a function that computes them instead.")
        if not isinstance(features, str) or features not in SPECTRAL_FEATURES:
            raise UserError(f"There are no features {features!r}. {suggest(features, ['raw', *SPECTRAL_FEATURES])}")
        self._check_spectral_options(features, dim)

    def _check_spectral_options(self, features: str, dim: int) -> None:
        function = functools.partial(SPECTRAL_FEATURES[features], None, None, dim)
        check_options(function, self.feature_options, f"feature_options of {features!r}")
        for name, value in self.feature_options.items():
            if not _is_valid_spectral_option(name, value):
                raise UserError(f"feature_options has {name}={value!r}. Use a number above 0.")
        bands = self.feature_options.get("n_mels", 128)
        if features == "mfcc" and dim > bands:
            raise UserError(f"mfcc cannot give {dim} values from {bands} bands. Raise n_mels in feature_options.")
        if features == "linear_spectrogram" and dim % 2:
            raise UserError(f"num_feature_filters is {dim}. For linear_spectrogram, use an even number.")

    def _check_conversion(self) -> None:
        if self.resample not in (True, False):
            raise UserError(f"resample is {self.resample!r:.80}. Use True, and give the rate as sample_rate.")
        if self.mix_down not in (True, False):
            raise UserError(f"mix_down is {self.mix_down!r:.80}. Use True or False.")
        if self.resample and not self.sample_rate:
            raise UserError("resample needs a rate to resample to. Set sample_rate.")
        if self.mix_down and self.num_channels not in (None, 1):
            raise UserError(f"mix_down leaves one channel, but num_channels is {self.num_channels}. Remove one.")

    def _check_steps(self, raw_ogg_opts: object) -> None:
        if raw_ogg_opts:
            raise UserError("raw_ogg_opts is not supported, nor is features='raw_ogg'. Remove it.")
        if not isinstance(self.preemphasis, numbers.Real | None):
            raise UserError(f"preemphasis is {self.preemphasis!r}. Use a number such as 0.97, or None.")
        for option, callback in (("pre_process", self.pre_process), ("post_process", self.post_process)):
            if callback and not callable(callback):
                raise UserError(f"{option} is {callback!r:.80}. Use a function, or None.")


def _is_valid_spectral_option(name: str, value: Any) -> bool:
    if name == "center" or (name == "fmax" and value is None):
        return True
    if not isinstance(value, numbers.Integral if name == "n_mels" else numbers.Real):
        return False
    if name == "min_amp":
        return float(value) > 0
    return float(value) >= 0


def _seconds(option: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < np.inf:
        raise UserError(f"{option} is {value!r}. Give the seconds, as a number above 0.")
    return float(value)


def _count(option: str, value: Any, most: int = 1 << 31) -> int | None:
    """None stands for "not set", and so does 0."""
    if value is None:
        return None
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= most or float(value) % 1:
        raise UserError(f"{option} is {value!r}. Use a whole number from 1 to {most}, or None.")
    return int(float(value)) or None


def _returned(callback: str, result: Any, like: tuple[int, ...]) -> Array:
    """What a callback gave, if it has the shape `like` apart from its length."""
    array = np.asarray(result)
    if array.ndim != len(like) or array.shape[1:] != like[1:]:
        found = f"the shape {array.shape}" if array.ndim else repr(result)
        wanted = ", ".join(["time", *map(str, like[1:])])
        raise UserError(f"the function in {callback!r} returned {found}. It has to return an array of ({wanted}).")
    return array
