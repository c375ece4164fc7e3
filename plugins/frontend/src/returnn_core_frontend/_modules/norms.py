"""Normalisation layers."""

from typing import Any

import torch
import torch.nn.functional as F

from returnn_core import Dim, Tensor
from returnn_core_frontend._context import is_training
from returnn_core_frontend._modules.linear import features_last
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._modules.parameter import Parameter
from returnn_core_frontend._ops.common import Axes, as_dims, wrap
from returnn_core_frontend._ops.elementwise import rsqrt
from returnn_core_frontend._ops.reductions import moments
from returnn_core_frontend._switches import switch

__all__ = ["BatchNorm", "LayerNorm", "RMSNorm"]


def _raw(parameter: Tensor | None) -> Any:
    return None if parameter is None else parameter.raw_tensor


def _in_dtype_of(raw: Any, source: Any) -> Any:
    """Under autocast, newer behaviour versions give a module's output the dtype of its input."""
    return raw.to(source.dtype) if raw.dtype is not source.dtype and switch("rf_module_output_keep_dtype") else raw


class _FeatureNorm(Module):
    """Normalises each position over its features."""

    def __init__(self, in_dim: Axes, eps: float, with_bias: bool) -> None:
        self.in_dim, self.eps = in_dim, eps
        self.scale = Parameter(as_dims(in_dim), initial=1.0)
        self.bias = Parameter(as_dims(in_dim), initial=0.0) if with_bias else None

    def __call__(self, x: Tensor) -> Tensor:
        scale = self.scale
        features, weight = scale.dims, scale.raw_tensor
        dims = x.dims if x.dims[-len(features) :] == features else (*x.remaining_dims(features), *features)
        raw = x.copy_compatible_to_dims_raw(dims)
        out = self._normalise(raw if raw.dtype is weight.dtype else raw.to(weight.dtype), weight, _raw(self.bias))
        result = wrap(_in_dtype_of(out, raw), dims, None, x.feature_dim)
        return result if dims is x.dims else result.copy_transpose(x.dims)

    def _normalise(self, raw: Any, weight: Any, bias: Any) -> Any:
        raise NotImplementedError


class LayerNorm(_FeatureNorm):
    def __init__(self, in_dim: Axes, *, eps: float = 1e-6, with_bias: bool = True) -> None:
        super().__init__(in_dim, eps, with_bias)

    def _normalise(self, raw: Any, weight: Any, bias: Any) -> Any:
        return torch.layer_norm(raw, weight.shape, weight, bias, self.eps)


class RMSNorm(_FeatureNorm):
    def __init__(self, in_dim: Axes, *, eps: float = 1e-6, with_bias: bool = False) -> None:
        super().__init__(in_dim, eps, with_bias)

    def _normalise(self, raw: Any, weight: Any, bias: Any) -> Any:
        out = torch.rms_norm(raw, weight.shape, weight, self.eps)
        return out if bias is None else out + bias


class BatchNorm(Module):
    """Masked (the default) it tracks the biased variance. Unmasked, or without padding, it acts like torch's."""

    def __init__(
        self,
        in_dim: Dim,
        *,
        affine: bool = True,
        momentum: float = 0.1,
        eps: float = 1e-3,
        track_running_stats: bool = True,
        use_mask: bool | None = None,
    ) -> None:
        self.in_dim, self.affine, self.momentum, self.eps, self.use_mask = in_dim, affine, momentum, eps, use_mask
        self.running_mean = Parameter([in_dim], auxiliary=True, initial=0.0) if track_running_stats else None
        self.running_variance = Parameter([in_dim], auxiliary=True, initial=1.0) if track_running_stats else None
        self.gamma = Parameter([in_dim], initial=1.0) if affine else None
        self.beta = Parameter([in_dim], initial=0.0) if affine else None

    def __call__(self, source: Tensor) -> Tensor:
        uses_batch = self.running_mean is None or is_training()
        is_masked = self.use_mask is not False and any(dim.need_masking() for dim in source.dims)
        if uses_batch and is_masked:
            result = self._masked(source)
        else:
            raw, rest = features_last(source, self.in_dim)
            if is_masked and self.running_mean is not None:
                raw = raw.to(self.running_mean.raw_tensor.dtype)
            state = map(_raw, (self.running_mean, self.running_variance, self.gamma, self.beta))
            out = F.batch_norm(raw.reshape(-1, raw.shape[-1]), *state, uses_batch, self.momentum, self.eps)  # type: ignore
            result = wrap(out.view(raw.shape), (*rest, self.in_dim))
        return wrap(_in_dtype_of(result.raw_tensor, source.raw_tensor), result.dims, None, self.in_dim)

    def _masked(self, source: Tensor) -> Tensor:
        mean, variance = moments(source, source.remaining_dims(self.in_dim))
        if self.running_mean is not None and self.running_variance is not None:
            self.running_mean.assign_add((mean - self.running_mean) * self.momentum)
            self.running_variance.assign_add((variance - self.running_variance) * self.momentum)
        factor = rsqrt(variance + self.eps)
        if self.gamma is None:
            return (source - mean) * factor
        return (source - mean) * (factor * self.gamma) + self.beta
