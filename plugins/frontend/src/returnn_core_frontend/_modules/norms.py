"""Normalisation layers."""

from typing import Any

import torch
import torch.nn.functional as F

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._context import is_training
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._modules.parameter import Parameter
from returnn_core_frontend._ops.common import (
    Axes,
    as_dim,
    as_dims,
    features_last,
    own_dims,
    raw_or_none,
    with_first,
    wrap,
)
from returnn_core_frontend._ops.elementwise import rsqrt
from returnn_core_frontend._ops.packed import has_rows, packed_if_asked
from returnn_core_frontend._ops.shapes import merge_dims, split_dims
from returnn_core_frontend._ops.statistics import has_other_ranks, moments, normalize
from returnn_core_frontend._switches import switch

__all__ = ["BatchNorm", "GroupNorm", "GroupNormSpatial", "LayerNorm", "RMSNorm"]


def _in_dtype_of(raw: Any, source: Any) -> Any:
    """Under autocast, newer behaviour versions give a module's output the dtype of its input."""
    if raw.dtype is not source.dtype and switch("rf_module_output_keep_dtype"):
        return raw.to(source.dtype)
    return raw


class _FeatureNorm(Module):
    """Normalises each position over its features."""

    def __init__(self, in_dim: Axes, eps: float, with_bias: bool) -> None:
        self.in_dim, self.eps = in_dim, eps
        self.scale = Parameter(as_dims(in_dim), initial=1.0)
        self.bias = Parameter(as_dims(in_dim), initial=0.0) if with_bias else None

    def __call__(self, x: Tensor) -> Tensor:
        if has_rows(x, *as_dims(self.in_dim)):
            return x.map(self._on_frames)
        return self._on_frames(x)

    def _on_frames(self, x: Tensor) -> Tensor:
        scale = self.scale
        features, weight = scale.dims, scale.raw_tensor
        dims, raw = x.dims, x.raw_tensor
        is_in_order = features == dims[-1:] and dims.count(features[0]) == 1
        if not is_in_order:
            dims = (*x.remaining_dims(features), *own_dims(x, features))
            raw = x.copy_compatible_to_dims_raw(dims)
        if raw.dtype is not weight.dtype:
            raw = raw.to(weight.dtype)
        out = self._normalise(raw, weight, raw_or_none(self.bias))
        result = wrap(_in_dtype_of(out, x.raw_tensor), dims, None, x.feature_dim)
        if is_in_order:
            return result
        return result.copy_transpose(x.dims)

    def _normalise(self, raw: Any, weight: Any, bias: Any) -> Any:
        raise NotImplementedError


class LayerNorm(_FeatureNorm):
    """Normalises each position to mean 0 and variance 1 over its features. Then come `scale` and `bias`."""

    def __init__(self, in_dim: Axes, *, eps: float = 1e-6, with_bias: bool = True) -> None:
        super().__init__(in_dim, eps, with_bias)

    def _normalise(self, raw: Any, weight: Any, bias: Any) -> Any:
        return torch.layer_norm(raw, weight.shape, weight, bias, self.eps)


class RMSNorm(_FeatureNorm):
    """Divides each position by the root mean square of its features. Then comes `scale`."""

    def __init__(self, in_dim: Axes, *, eps: float = 1e-6, with_bias: bool = False) -> None:
        super().__init__(in_dim, eps, with_bias)

    def _normalise(self, raw: Any, weight: Any, bias: Any) -> Any:
        out = torch.rms_norm(raw, weight.shape, weight, self.eps)
        if bias is None:
            return out
        return out + bias


class GroupNorm(Module):
    """Normalises each group of adjacent features, in each frame by itself. Then come `scale` and `bias`."""

    def __init__(self, in_dim: Dim, *, num_groups: int | Dim, eps: float = 1e-6) -> None:
        self.in_dim = in_dim
        self.num_groups = as_dim(num_groups, "groups")
        self.eps = eps
        if in_dim.get_dim_value() % self.num_groups.get_dim_value():
            raise UserError(f"{in_dim} cannot be split into {self.num_groups.dimension} groups. Change num_groups.")
        self.scale = Parameter([in_dim], initial=1.0)
        self.bias = Parameter([in_dim], initial=0.0)

    def __call__(self, x: Tensor) -> Tensor:
        return self._normalise(x)

    def _normalise(self, x: Tensor, *pooled: Dim) -> Tensor:
        groups, members = self.num_groups, self.in_dim.div_left(self.num_groups)
        grouped = split_dims(x, axis=self.in_dim, dims=[groups, members])
        normalised = normalize(grouped, axis=[*pooled, members], epsilon=self.eps)
        out = merge_dims(normalised, dims=[groups, members], out_dim=self.in_dim)[0] * self.scale + self.bias
        return wrap(_in_dtype_of(out.raw_tensor, x.raw_tensor), out.dims, None, x.feature_dim)


class GroupNormSpatial(GroupNorm):
    """As torch's GroupNorm, the statistics of a group also cover the sequence, without its padding."""

    def __call__(self, x: Tensor, *, spatial_dim: Axes) -> Tensor:  # type: ignore[override]
        return self._normalise(x, *as_dims(spatial_dim))


class BatchNorm(Module):
    """Masked (the default) it tracks the biased variance. Unmasked, or without padding, it acts like torch's.

    With `distributed`, by default the key `rf_batch_norm_distributed`, the statistics cover all ranks.
    """

    distributed = False

    def __init__(
        self,
        in_dim: Dim,
        *,
        affine: bool = True,
        momentum: float = 0.1,
        eps: float = 1e-3,
        track_running_stats: bool = True,
        use_mask: bool | None = None,
        distributed: bool | None = None,
    ) -> None:
        self.in_dim = in_dim
        self.affine = affine
        self.momentum = momentum
        self.eps = eps
        self.use_mask = use_mask
        self.distributed = switch("rf_batch_norm_distributed", distributed)
        self.running_mean = self.running_variance = self.gamma = self.beta = None
        if track_running_stats:
            self.running_mean = Parameter([in_dim], auxiliary=True, initial=0.0)
            self.running_variance = Parameter([in_dim], auxiliary=True, initial=1.0)
        if affine:
            self.gamma = Parameter([in_dim], initial=1.0)
            self.beta = Parameter([in_dim], initial=0.0)

    def __call__(self, source: Tensor) -> Tensor:
        uses_batch = self.running_mean is None or is_training(BatchNorm.__call__)
        is_masked = self.use_mask is not False and any(dim.need_masking() for dim in source.dims)
        if is_masked:
            source = packed_if_asked(source, self.in_dim)
            if has_rows(source, self.in_dim):
                return source.map(lambda rows: self._normalise(rows, uses_batch, is_masked))
        return self._normalise(source, uses_batch, is_masked)

    def _normalise(self, source: Tensor, uses_batch: bool, is_masked: bool) -> Tensor:
        if uses_batch and (is_masked or (self.distributed and has_other_ranks())):
            result = self._by_moments(source, is_masked)
        else:
            raw, rest = features_last(source, self.in_dim)
            if is_masked and self.running_mean is not None:
                raw = raw.to(self.running_mean.raw_tensor.dtype)
            state = map(raw_or_none, (self.running_mean, self.running_variance, self.gamma, self.beta))
            out = F.batch_norm(raw.reshape(-1, raw.shape[-1]), *state, uses_batch, self.momentum, self.eps)  # type: ignore
            result = with_first(wrap(out.view(raw.shape), (*rest, self.in_dim)), source.dims)
        return wrap(_in_dtype_of(result.raw_tensor, source.raw_tensor), result.dims, None, self.in_dim)

    def _by_moments(self, source: Tensor, is_masked: bool) -> Tensor:
        axes = source.remaining_dims(self.in_dim)
        mean, variance = moments(source, axes, use_mask=is_masked, distributed=self.distributed)
        if self.running_mean is not None and self.running_variance is not None:
            self.running_mean.assign_add((mean - self.running_mean) * self.momentum)
            self.running_variance.assign_add((variance - self.running_variance) * self.momentum)
        factor = rsqrt(variance + self.eps)
        if self.gamma is None:
            return (source - mean) * factor
        return (source - mean) * (factor * self.gamma) + self.beta
