"""Dropout, perturbed weights, and changes to gradients."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._context import is_training
from returnn_core_frontend._ops.common import Axes, aligned, as_dims, like, wrap
from returnn_core_frontend._ops.creation import feature_axis
from returnn_core_frontend._ops.indexing import sparse_to_dense
from returnn_core_frontend._switches import switch

if TYPE_CHECKING:
    from returnn_core_frontend._modules.module import Module

__all__ = [
    "dropout",
    "dropout_broadcast_default",
    "label_smoothed_log_prob_gradient",
    "label_smoothing",
    "scaled_gradient",
    "set_requires_gradient",
    "stop_gradient",
    "weight_dropout",
    "weight_noise",
]


def dropout_broadcast_default() -> bool:
    """Whether built-in modules draw one mask over the features for the whole batch."""
    return switch("rf_dropout_broadcast")


def dropout(
    source: Tensor, drop_prob: float | Tensor, *, axis: Axes | bool | None = None, on_forward: bool = False
) -> Tensor:
    """Active under the train flag, or with `on_forward`. The mask varies only along `axis`, by default all dims."""
    if not (on_forward or is_training()):
        return source
    rate = float(drop_prob.raw_tensor) if isinstance(drop_prob, Tensor) else drop_prob
    if not 0 <= rate <= 1 or axis is True:
        raise UserError(f"dropout got the rate {rate} and axis={axis!r}. Use a rate from 0 to 1, and dims or None.")
    raw = source.raw_tensor
    if rate == 0:
        return source
    shape = raw.shape
    if axis is not None and axis is not False:
        varying = [source.get_axis_from_description(dim) for dim in as_dims(axis)]
        shape = [size if place in varying else 1 for place, size in enumerate(shape)]
    return like(source, drop(raw, rate, shape), source.dims)


def drop(raw: Any, rate: float, shape: Sequence[int]) -> Any:
    """Dropout on a raw tensor, with a mask of that shape. torch's own is fused only on accelerators."""
    if rate == 1 or (shape == raw.shape and not raw.is_cpu):
        return F.dropout(raw, rate)
    return raw * torch.rand(shape, device=raw.device).ge_(rate).div_(1 - rate).to(raw.dtype)


def weight_dropout(module: "Module", param_name: str, *, drop_prob: float) -> "Module":
    """In training, reading the attribute gives the parameter with dropout."""
    module._perturb(param_name, functools.partial(dropout, drop_prob=drop_prob))
    return module


def weight_noise(module: "Module", param_name: str, *, std: float) -> "Module":
    """In training, reading the attribute gives the parameter plus Gaussian noise."""
    module._perturb(param_name, functools.partial(_with_noise, std=std))
    return module


def _with_noise(source: Tensor, std: float) -> Tensor:
    return like(source, source.raw_tensor.add(torch.randn_like(source.raw_tensor), alpha=std), source.dims)


def stop_gradient(source: Tensor) -> Tensor:
    return like(source, source.raw_tensor.detach(), source.dims)


def set_requires_gradient(source: Tensor) -> None:
    source.raw_tensor.requires_grad_(True)


def _with_gradient(source: Tensor, change: Any) -> Tensor:
    """The same values. The gradient that flows through the result passes `change`."""
    if not (source.raw_tensor.requires_grad and torch.is_grad_enabled()):
        return source
    raw = source.raw_tensor.view_as(source.raw_tensor)
    raw.register_hook(change)
    return like(source, raw, source.dims)


def scaled_gradient(source: Tensor, scale: float | Tensor) -> Tensor:
    return _with_gradient(source, lambda gradient: gradient * aligned(scale, source.dims))


def label_smoothed_log_prob_gradient(
    log_prob: Tensor, smoothing: float | Tensor, *, axis: Dim | None = None, exclude_labels: Sequence[int] | None = None
) -> Tensor:
    """Changes no value, but gives the gradient that smoothed targets would."""
    axis = feature_axis(log_prob, axis, "label_smoothed_log_prob_gradient")
    place = log_prob.get_axis_from_description(axis)
    included = torch.ones(axis.get_dim_value(), dtype=torch.bool)
    included[list(exclude_labels or ())] = False
    count = int(included.sum())
    floor = aligned(smoothing, log_prob.dims) / (count - 1)
    mask = aligned(wrap(included.to(log_prob.raw_tensor.device), (axis,)), log_prob.dims) if exclude_labels else None

    def smooth(gradient: Any) -> Any:
        smoothed = (1 - count * floor) * gradient - floor * gradient.abs().sum(place, keepdim=True)
        return smoothed if mask is None else torch.where(mask, smoothed, gradient)

    return _with_gradient(log_prob, smooth)


def label_smoothing(prob: Tensor, smoothing: float | Tensor, *, axis: Dim | None = None) -> Tensor:
    """Moves the share `smoothing` of a distribution, or of sparse labels, evenly to the other classes."""
    axis = feature_axis(prob, axis or prob.sparse_dim, "label_smoothing")
    floor = smoothing / (axis.get_dim_value() - 1)
    if prob.sparse:
        return sparse_to_dense(prob, label_value=1.0 - smoothing, other_value=floor, axis=axis)
    return prob * (1.0 - axis.get_dim_value() * floor) + floor
