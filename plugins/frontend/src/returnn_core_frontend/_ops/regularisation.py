"""Dropout, label smoothing, and changes to gradients."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import to_device
from returnn_core_frontend._context import is_training
from returnn_core_frontend._ops.common import Axes, aligned, as_dims, like, wrap
from returnn_core_frontend._ops.creation import feature_axis
from returnn_core_frontend._ops.indexing import sparse_to_dense
from returnn_core_frontend._ops.packed import has_rows
from returnn_core_frontend._switches import switch

__all__ = [
    "dropout",
    "dropout_broadcast_default",
    "gradient",
    "label_smoothed_log_prob_gradient",
    "label_smoothing",
    "scaled_gradient",
    "scaled_gradient_ext",
    "set_requires_gradient",
    "stop_gradient",
]


def dropout_broadcast_default() -> bool:
    """Whether built-in modules draw one mask over the features for the whole batch."""
    return switch("rf_dropout_broadcast")


def dropout(
    source: Tensor, drop_prob: float | Tensor, *, axis: Axes | bool | None = None, on_forward: bool = False
) -> Tensor:
    """Active under the train flag, or with `on_forward`. The mask varies only along `axis`, by default all dims."""
    if not (on_forward or is_training(dropout)):
        return source
    rate = float(drop_prob.raw_tensor) if isinstance(drop_prob, Tensor) else drop_prob
    if not 0 <= rate <= 1 or axis is True:
        raise UserError(f"dropout got the rate {rate} and axis={axis!r}. Use a rate from 0 to 1, and dims or None.")
    if rate == 0:
        return source
    dims = None if axis is None or axis is False else as_dims(axis)
    if has_rows(source, *(dims or ())):
        return source.map(lambda rows: dropout(rows, rate, axis=dims, on_forward=True))
    raw = source.raw_tensor
    shape = raw.shape
    if dims is not None:
        varying = source.get_axes_from_description(dims)
        shape = [size if place in varying else 1 for place, size in enumerate(shape)]
    return like(source, drop(raw, rate, shape), source.dims)


def drop(raw: Any, rate: float, shape: Sequence[int]) -> Any:
    """Dropout on a raw tensor, with a mask of that shape. torch's own is fused only on accelerators."""
    if rate == 1 or (shape == raw.shape and not raw.is_cpu):
        return F.dropout(raw, rate)
    return raw * torch.rand(shape, device=raw.device).ge_(rate).div_(1 - rate).to(raw.dtype)


def stop_gradient(source: Tensor) -> Tensor:
    """The same values, through which no gradient flows."""
    return like(source, source.raw_tensor.detach(), source.dims)


def set_requires_gradient(source: Tensor) -> None:
    """Makes torch record operations on the tensor, as `gradient` needs."""
    source.raw_tensor.requires_grad_(True)


def _with_gradient(source: Tensor, change: Any) -> Tensor:
    """The same values. The gradient that flows through the result passes `change`."""
    if not (source.raw_tensor.requires_grad and torch.is_grad_enabled()):
        return source
    raw = source.raw_tensor.view_as(source.raw_tensor)
    raw.register_hook(change)
    return like(source, raw, source.dims)


def scaled_gradient(source: Tensor, scale: float | Tensor) -> Tensor:
    """Changes no value, but multiplies the gradient by `scale`."""
    return scaled_gradient_ext(source, scale=scale)


def scaled_gradient_ext(
    source: Tensor,
    *,
    scale: float | Tensor,
    shift: float | Tensor | None = None,
    scale_shift_by_sum_over_axis: Dim | None = None,
) -> Tensor:
    """Changes no value. The gradient g becomes scale * g + shift; with the axis, shift times the sum of |g| over it."""
    factor, offset = (_beside(value, source) for value in (scale, shift))

    def change(incoming: Any) -> Any:
        if offset is None:
            return incoming * factor
        if scale_shift_by_sum_over_axis is None:
            return incoming * factor + offset
        place = source.get_axis_from_description(scale_shift_by_sum_over_axis)
        return incoming * factor + offset * incoming.abs().sum(place, keepdim=True)

    return _with_gradient(source, change)


def _beside(value: Any, source: Tensor) -> Any:
    """A number, or a raw tensor that broadcasts against that of `source`."""
    if isinstance(value, Tensor):
        return to_device(aligned(value, source.dims), source.device)
    return value


def gradient(y: Tensor, x: Tensor) -> Tensor:
    """The derivative of the scalar `y` by `x`. It can be differentiated again, and leaves `.grad` alone."""
    if y.dims:
        raise UserError(f"gradient needs a scalar, but got {y}. Reduce it first.")
    (raw,) = torch.autograd.grad(y.raw_tensor, x.raw_tensor, create_graph=True)
    return like(x, raw, x.dims)


def label_smoothed_log_prob_gradient(
    log_prob: Tensor, smoothing: float | Tensor, *, axis: Dim | None = None, exclude_labels: Sequence[int] | None = None
) -> Tensor:
    """Changes no value, but gives the gradient that smoothed targets would."""
    axis = feature_axis(log_prob, axis, "label_smoothed_log_prob_gradient")
    place = log_prob.get_axis_from_description(axis)
    included = torch.ones(axis.get_dim_value(), dtype=torch.bool)
    included[list(exclude_labels or ())] = False
    count = int(included.sum())
    floor = _beside(smoothing, log_prob) / (count - 1)
    mask = None
    if exclude_labels:
        mask = _beside(wrap(included, (axis,)), log_prob)

    def smooth(incoming: Any) -> Any:
        smoothed = (1 - count * floor) * incoming - floor * incoming.abs().sum(place, keepdim=True)
        if mask is None:
            return smoothed
        return torch.where(mask, smoothed, incoming)

    return _with_gradient(log_prob, smooth)


def label_smoothing(prob: Tensor, smoothing: float | Tensor, *, axis: Dim | None = None) -> Tensor:
    """Moves the share `smoothing` of a distribution, or of sparse labels, evenly to the other classes."""
    axis = feature_axis(prob, axis or prob.sparse_dim, "label_smoothing")
    floor = smoothing / (axis.get_dim_value() - 1)
    if prob.sparse:
        return sparse_to_dense(prob, label_value=1.0 - smoothing, other_value=floor, axis=axis)
    return prob * (1.0 - axis.get_dim_value() * floor) + floor
