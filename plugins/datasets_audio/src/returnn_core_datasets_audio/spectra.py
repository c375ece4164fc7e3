"""Short-time spectra and the features made from them. The definitions equal those of librosa 0.11."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Literal

import attrs
import numpy as np
from numpy.lib.stride_tricks import as_strided

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import Array

_BLOCK_SAMPLES = 1 << 17  # A block of frames and its spectra stay in the CPU's cache.
_MAX_SERIAL_PRODUCT = 1 << 18  # OpenBLAS starts threads for larger products, and those would fight our own.
_BANDS_IN_GROUP = 16
_MEL_KNEE_HZ, _MEL_KNEE, _MEL_LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27


@attrs.frozen
class Framing:
    """Sizes in samples."""

    rate: int
    window: int
    step: int


def log_mel_filterbank(audio: Array, framing: Framing, dim: int) -> Array:
    mel = _mel_spectrum(_frames(audio, framing.window, framing.step, True), framing, dim, 0, None)
    return _log(mel, 1e-3)


def log_log_mel_filterbank(audio: Array, framing: Framing, dim: int) -> Array:
    return _top_80_db(_decibels(np.abs(log_mel_filterbank(audio, framing, dim)), 20, 1e-5))


def db_mel_filterbank(
    audio: Array,
    framing: Framing,
    dim: int,
    *,
    fmin: float = 0,
    fmax: float | None = None,
    min_amp: float = 1e-10,
    center: bool = True,
) -> Array:
    frames = _frames(audio, framing.window, framing.step, center)
    return _decibels(_mel_spectrum(frames, framing, dim, fmin, fmax), 20, min_amp)


def mfcc(
    audio: Array,
    framing: Framing,
    dim: int,
    *,
    n_mels: int = 128,
    fmin: float = 0,
    fmax: float | None = None,
    center: bool = True,
) -> Array:
    frames = _frames(audio, framing.window, framing.step, center)
    bands = _top_80_db(_decibels(_mel_spectrum(frames, framing, n_mels, fmin, fmax), 10, 1e-10))
    features = _product(bands, _dct_basis(n_mels, dim, audio.dtype.name))
    features[:, 0] = np.sqrt(np.einsum("ij,ij->i", frames, frames) / framing.window)
    return features


def linear_spectrogram(audio: Array, framing: Framing, dim: int, *, center: bool = True) -> Array:
    if 2 * dim < framing.window:
        raise UserError(
            f"linear_spectrogram needs num_feature_filters of at least half the window, which is {framing.window} "
            f"samples at {framing.rate} Hz. Raise it from {dim}, or lower window_len."
        )
    frames = _frames(audio, 2 * dim, framing.step, center)
    return np.concatenate([np.abs(spectra[:, 1:]) for spectra in _spectra(frames, framing.window)])


# The keyword-only arguments of each are its `feature_options`.
SPECTRAL_FEATURES: dict[str, Callable[..., Array]] = {
    feature.__name__: feature
    for feature in (log_mel_filterbank, log_log_mel_filterbank, db_mel_filterbank, mfcc, linear_spectrogram)
}
# These magnify the smallest values, so the rounding noise of float32, or of another decoder, would show in them.
NEED_FLOAT64 = ("db_mel_filterbank", "log_log_mel_filterbank")


def _frames(audio: Array, size: int, step: int, center: bool) -> Array:
    margin = size // 2 if center else 0
    padded = np.zeros(len(audio) + 2 * margin, audio.dtype)
    padded[margin : margin + len(audio)] = audio
    if len(padded) < size:
        raise BadSequenceError(f"the audio has {len(audio)} samples, fewer than one window of {size}. Remove it.")
    count = 1 + (len(padded) - size) // step
    return as_strided(padded, (count, size), (step * padded.itemsize, padded.itemsize), writeable=False)


def _spectra(frames: Array, window_size: int) -> Iterator[Array]:
    size = frames.shape[1]
    rows = max(1, _BLOCK_SAMPLES // size)
    window, norm = _window_and_norm(window_size, size, frames.dtype.name)
    for first in range(0, len(frames), rows):
        windowed = np.einsum("ij,j->ij", frames[first : first + rows], window)  # Twice as fast as `*` on such a view.
        yield np.fft.rfft(windowed, norm=norm)


def _mel_spectrum(frames: Array, framing: Framing, bands: int, fmin: float, fmax: float | None) -> Array:
    groups = _filter_groups(framing.rate, framing.window, bands, fmin, fmax or framing.rate / 2, frames.dtype.name)
    blocks = []
    for spectra in _spectra(frames, framing.window):
        parts = spectra.view(frames.dtype)  # Real and imaginary, by turns.
        squares = np.square(parts, out=parts)
        blocks.append(np.concatenate([_product(squares[:, used], filters) for used, filters in groups], axis=1))
    return np.concatenate(blocks)


def _product(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix` as a stack of small products, which BLAS computes in the calling thread."""
    group = max(1, _MAX_SERIAL_PRODUCT // matrix.size)
    whole = len(rows) - len(rows) % group
    result = np.empty((len(rows), matrix.shape[1]), rows.dtype)
    if whole:
        stacked = result[:whole].reshape(-1, group, matrix.shape[1])
        np.matmul(rows[:whole].reshape(-1, group, len(matrix)), matrix, out=stacked)
    if whole < len(rows):
        np.matmul(rows[whole:], matrix, out=result[whole:])
    return result


def _log(values: Array, floor: float) -> Array:
    np.log(np.maximum(values, floor, out=values), out=values)
    return values


def _decibels(values: Array, factor: int, floor: float) -> Array:
    return _log(values, floor) * (factor / math.log(10))


def _top_80_db(decibels: Array) -> Array:
    np.maximum(decibels, decibels.max() - 80, out=decibels)
    return decibels


@functools.lru_cache(maxsize=64)
def _window_and_norm(size: int, fft_size: int, dtype: str) -> tuple[Array, Literal["forward"] | None]:
    """A Hann window, centred among zeros, and the `norm` of the transform that goes with it."""
    window, start = np.zeros(fft_size), (fft_size - size) // 2
    # In this form it has the last bits of SciPy's, on which the weakest bins depend.
    window[start : start + size] = 0.5 + 0.5 * np.cos(np.linspace(-np.pi, np.pi, size, endpoint=False))
    if dtype == "float64":
        return window, None
    # Without a `norm`, NumPy computes in float64 whatever it is given. The window makes up for its scaling.
    return (window * fft_size).astype(dtype), "forward"


@functools.lru_cache(maxsize=64)
def _filter_groups(
    rate: int, fft_size: int, bands: int, fmin: float, fmax: float, dtype: str
) -> list[tuple[slice, Array]]:
    """Neighbouring bands, with the parts of a spectrum that they use. All other weights are 0, and need no work."""
    filters = _mel_filters(rate, fft_size, bands, fmin, fmax, dtype).repeat(2, axis=0)
    groups = []
    for first in range(0, bands, _BANDS_IN_GROUP):
        group = filters[:, first : first + _BANDS_IN_GROUP]
        is_used = np.asarray(group.any(axis=1))
        used = slice(is_used.argmax(), len(is_used) - is_used[::-1].argmax())
        groups.append((used, group[used].copy()))
    return groups


def _mel_filters(rate: int, fft_size: int, bands: int, fmin: float, fmax: float, dtype: str) -> Array:
    """(bins, bands): triangles of equal area on the Slaney scale."""
    if not 0 <= fmin < fmax:
        raise UserError(f"feature_options has fmin={fmin}, while fmax is {fmax}. Use 0 <= fmin < fmax.")
    mels = np.linspace(_mel(fmin), _mel(fmax), bands + 2)
    corners = _MEL_KNEE_HZ * np.where(mels < _MEL_KNEE, mels / _MEL_KNEE, np.exp((mels - _MEL_KNEE) * _MEL_LOG_STEP))
    lower, peak, upper = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.arange(fft_size // 2 + 1)[:, None] * rate / fft_size
    triangles = np.minimum((hertz - lower) / (peak - lower), (upper - hertz) / (upper - peak)).clip(min=0)
    # librosa rounds to float32 before and after scaling, whatever the samples are.
    filters = np.asarray(triangles.astype(np.float32) * (2 / (upper - lower)), np.float32)
    return filters.astype(dtype)


def _mel(hertz: float) -> float:
    ratio = hertz / _MEL_KNEE_HZ
    if ratio < 1:
        return _MEL_KNEE * ratio
    return _MEL_KNEE + math.log(ratio) / _MEL_LOG_STEP


@functools.lru_cache(maxsize=64)
def _dct_basis(bands: int, dim: int, dtype: str) -> Array:
    """(bands, dim): the orthonormal DCT-II."""
    basis = np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(dim))) * math.sqrt(2 / bands)
    basis[:, 0] /= math.sqrt(2)
    return np.asarray(basis, dtype)
