"""Log-mel features."""

import functools
import math
from typing import Any

import numpy as np
import torch

from returnn_core import Dim, Tensor
from returnn_core.kit import to_device
from returnn_core_frontend._ops.common import features_last, like, wrap
from returnn_core_frontend._ops.conv import stft
from returnn_core_frontend._ops.shapes import squeeze

__all__ = ["log_mel_filterbank_from_raw", "mel_filterbank"]


@functools.lru_cache(maxsize=8)
def _filters(bins: int, count: int, bins_per_hertz: float, low: float, high: float, device: Any, dtype: Any) -> Any:
    """[bins, count]: triangles of height 1 that are linear in the bins, with corners evenly on the mel scale."""
    corners = 700 * np.expm1(np.linspace(np.log1p(low / 700), np.log1p(high / 700), count + 2)) * bins_per_hertz
    triangles = [np.interp(np.arange(bins), corners[first : first + 3], [0, 1, 0]) for first in range(count)]
    with torch.inference_mode(False):  # It may serve a training step later.
        return to_device(torch.tensor(np.stack(triangles, 1), dtype=dtype), device)


def mel_filterbank(
    x: Tensor,
    *,
    in_dim: Dim,
    out_dim: Dim,
    sampling_rate: float,
    fft_length: int | None = None,
    f_min: float | None = None,
    f_max: float | None = None,
) -> Tensor:
    """Sums the bins of a spectrum into triangular bands that are evenly spaced on the mel scale."""
    raw, rest = features_last(x, in_dim)
    bins = raw.shape[-1]
    bins_per_hertz = (fft_length or 2 * (bins - 1)) / sampling_rate
    filters = _filters(
        bins, out_dim.get_dim_value(), bins_per_hertz, f_min or 0, f_max or sampling_rate / 2, raw.device, raw.dtype
    )
    with torch.autocast(raw.device.type, enabled=False):  # A power spectrum overflows half precision.
        return wrap(raw @ filters, (*rest, out_dim), None, out_dim)


def log_mel_filterbank_from_raw(
    raw_audio: Tensor,
    *,
    in_spatial_dim: Dim,
    out_dim: Dim,
    sampling_rate: int = 16_000,
    window_len: float = 0.025,
    step_len: float = 0.010,
    n_fft: int | None = None,
    log_base: float = 10,
) -> tuple[Tensor, Dim]:
    """The features and the dim of their frames. A feature axis of size 1 is dropped."""
    if raw_audio.feature_dim is not None and raw_audio.feature_dim.dimension == 1:
        raw_audio = squeeze(raw_audio, raw_audio.feature_dim)
    length, step = int(window_len * sampling_rate), int(step_len * sampling_rate)
    n_fft = n_fft or 1 << (length - 1).bit_length()
    spectrum, frame_dim, bin_dim = stft(
        raw_audio, in_spatial_dim=in_spatial_dim, frame_step=step, frame_length=length, fft_length=n_fft
    )
    power = like(spectrum, spectrum.raw_tensor.real.square() + spectrum.raw_tensor.imag.square(), spectrum.dims)
    mel = mel_filterbank(power, in_dim=bin_dim, out_dim=out_dim, sampling_rate=sampling_rate, fft_length=n_fft)
    features = mel.raw_tensor.clamp_min(1e-10).log() / math.log(log_base)
    samples = raw_audio.raw_tensor
    dtype = samples.dtype if samples.is_floating_point() else torch.get_default_dtype()
    return like(mel, features.to(dtype), mel.dims), frame_dim
