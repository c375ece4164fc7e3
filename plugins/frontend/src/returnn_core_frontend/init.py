"""Initialisers. They draw on the CPU from a stream of their own, so a seed gives the same values on every device."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._context import get_default_device, initialiser_stream, torch_dtype
from returnn_core_frontend._ops.common import choose, wrap

__all__ = ["Glorot", "He", "HeNormal", "HeUniform", "Normal", "ParamInit", "VarianceScaling"]

_STDDEV_WITHIN_TWO = 0.87962566103423978  # Of a standard normal that is cut at two deviations.


class ParamInit:
    """The base class. An initialiser is called with the dims and dtype, and returns a Tensor or a number."""

    def __call__(
        self,
        dims: Sequence[Dim],
        dtype: str,
        *,
        sparse_dim: Dim | None = None,
        device: str | None = None,
        out: Tensor | None = None,
    ) -> Any:
        values = torch.empty([dim.get_dim_value() for dim in dims], dtype=torch_dtype(dtype), device="cpu")
        self._fill(values, initialiser_stream.next_generator())
        return wrap(values.to(device or get_default_device()), tuple(dims), sparse_dim)

    def _fill(self, values: torch.Tensor, generator: torch.Generator) -> None:
        raise NotImplementedError(f"{type(self).__name__} has to define __call__.")


def _fill_normal(values: torch.Tensor, generator: torch.Generator, stddev: float, truncated: bool) -> None:
    if truncated:
        # By the inverse distribution function, as torch's own method of drawing has changed between releases.
        share = math.erf(math.sqrt(2))
        values.uniform_(-share, share, generator=generator).erfinv_().mul_(stddev * math.sqrt(2))
    else:
        values.normal_(0.0, stddev, generator=generator)


class Normal(ParamInit):
    """With `truncated`, values are cut at two deviations."""

    def __init__(self, stddev: float, *, truncated: bool = True) -> None:
        if stddev <= 0:
            raise UserError(f"Normal got stddev={stddev}. Use a positive number.")
        self.stddev, self.truncated = stddev, truncated

    def _fill(self, values: torch.Tensor, generator: torch.Generator) -> None:
        _fill_normal(values, generator, self.stddev, self.truncated)


class VarianceScaling(ParamInit):
    """The variance is `scale` over the fan. A matrix is [in, out]; a filter is [out, in, *kernel]."""

    scale, mode, distribution = 1.0, "fan_in", "truncated_normal"

    def __init__(self, scale: float | None = None, mode: str | None = None, distribution: str | None = None) -> None:
        if scale is not None:
            self.scale = scale
        self.mode, self.distribution = mode or self.mode, distribution or self.distribution

    def _fill(self, values: torch.Tensor, generator: torch.Generator) -> None:
        fan_in, fan_out = _fans(values.shape)
        fan = choose("mode", self.mode, {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2})
        variance = self.scale / max(1.0, fan)
        kinds = {"uniform": None, "normal": True, "truncated_normal": True, "untruncated_normal": False}
        truncated = choose("distribution", self.distribution, kinds)
        if truncated is None:
            values.uniform_(-math.sqrt(3 * variance), math.sqrt(3 * variance), generator=generator)
        elif truncated:
            _fill_normal(values, generator, math.sqrt(variance) / _STDDEV_WITHIN_TWO, truncated)
        else:
            _fill_normal(values, generator, math.sqrt(variance), truncated)


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    """The number of inputs and of outputs."""
    if len(shape) < 2:
        return math.prod(shape), math.prod(shape)
    if len(shape) == 2:
        return shape[0], shape[1]
    kernel = math.prod(shape[2:])
    return shape[1] * kernel, shape[0] * kernel


class Glorot(VarianceScaling):
    """Uniform, with the variance 2 / (fan in + fan out)."""

    scale, mode, distribution = 1.0, "fan_avg", "uniform"


class He(VarianceScaling):
    """Truncated normal, with the variance 2 / fan in."""

    scale, mode, distribution = 2.0, "fan_in", "normal"


HeNormal = He


class HeUniform(He):
    """Uniform, with the variance 2 / fan in."""

    distribution = "uniform"
