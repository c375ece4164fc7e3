"""The option `random_permute`: random changes of volume, speed, tempo and pitch."""

import numbers
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array, install_hint, suggest

_DEFAULTS = {
    "rnd_scale_lower": 0.8,
    "rnd_scale_upper": 1.0,
    "rnd_zoom_switch": 0.2,
    "rnd_zoom_lower": 0.9,
    "rnd_zoom_upper": 1.1,
    "rnd_zoom_order": 3,
    "rnd_stretch_switch": 0.2,
    "rnd_stretch_lower": 0.9,
    "rnd_stretch_upper": 1.2,
    "rnd_pitch_switch": 0.2,
    "rnd_pitch_lower": -1.0,
    "rnd_pitch_upper": 1.0,
}


class RandomPermute:
    def __init__(self, options: Any) -> None:
        given = {} if options in (True, 1) else options
        if not isinstance(given, Mapping):
            raise UserError(f"random_permute is {options!r}. Use True or a dict of options.")
        for name, value in given.items():
            if name not in _DEFAULTS:
                raise UserError(f"random_permute has no option {name!r}. {suggest(name, _DEFAULTS)}")
            if not isinstance(value, numbers.Real):
                raise UserError(f"random_permute has {name}={value!r}. Use a number.")
        self._options = {**_DEFAULTS, **given}
        if self._options["rnd_zoom_order"] not in range(6):
            raise UserError(f"random_permute has rnd_zoom_order={given['rnd_zoom_order']}. Use 0 to 5.")
        for name in ("rnd_zoom_lower", "rnd_zoom_upper", "rnd_stretch_lower", "rnd_stretch_upper"):
            if self._options[name] <= 0 < self._options[f"{name.rpartition('_')[0]}_switch"]:
                raise UserError(f"random_permute has {name}={given[name]}. Use a factor above 0.")
        if (self._options["rnd_stretch_switch"] or self._options["rnd_pitch_switch"]) and not find_spec("librosa"):
            raise UserError(
                "Set rnd_stretch_switch and rnd_pitch_switch of random_permute to 0, or install librosa. "
                f"These two effects need {install_hint('datasets_audio', extra='effects')}"
            )

    def __call__(self, audio: Array, rate: int, random_state: np.random.RandomState) -> Array:
        """`audio` has time as its first axis."""
        audio = audio * self._draw("scale", random_state)
        for name, effect in (("zoom", self._zoom), ("stretch", _stretch), ("pitch", _shift_pitch)):
            if random_state.uniform(0, 1) < self._options[f"rnd_{name}_switch"]:
                amount = self._draw(name, random_state)
                if len(audio):
                    audio = effect(audio, rate, amount)
        return audio

    def _draw(self, name: str, random_state: np.random.RandomState) -> float:
        return float(random_state.uniform(self._options[f"rnd_{name}_lower"], self._options[f"rnd_{name}_upper"]))

    def _zoom(self, audio: Array, rate: int, factor: float) -> Array:
        from scipy import ndimage

        if audio.ndim > 1:
            return np.stack([self._zoom(channel, rate, factor) for channel in audio.T], axis=1)
        return np.asarray(ndimage.zoom(audio, factor, order=int(self._options["rnd_zoom_order"])))


def _stretch(audio: Array, rate: int, factor: float) -> Array:
    from librosa.effects import time_stretch

    return np.asarray(time_stretch(audio.T, rate=factor)).T


def _shift_pitch(audio: Array, rate: int, semitones: float) -> Array:
    from librosa.effects import pitch_shift

    return np.asarray(pitch_shift(audio.T, sr=rate, n_steps=semitones)).T
