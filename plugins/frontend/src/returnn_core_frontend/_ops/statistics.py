"""Means and variances, of one process or of all ranks."""

from typing import Any

import torch
import torch.distributed

from returnn_core import Tensor
from returnn_core_frontend._context import get_run_ctx
from returnn_core_frontend._ops.common import Axes, expanded, like, wrap
from returnn_core_frontend._ops.creation import cast
from returnn_core_frontend._ops.elementwise import rsqrt, square
from returnn_core_frontend._ops.reductions import count_items, reduce_mean, reduce_sum
from returnn_core_frontend._switches import switch

__all__ = ["moments", "normalize"]


def moments(
    x: Tensor,
    axis: Axes,
    *,
    use_mask: bool = True,
    correction: Any = 0,
    distributed: bool = False,
    compute_dtype: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The mean and the variance, whose divisor is the count less `correction`.

    With `distributed` they cover all ranks, each of which has to make this call.
    """
    if compute_dtype is not None:
        x = cast(x, compute_dtype)
    elif x.dtype in ("float16", "bfloat16") and switch("rf_moments_float32"):
        x = cast(x, "float32")
    if distributed and has_other_ranks():
        return _moments_of_all_ranks(x, axis, use_mask, correction)
    always_masks_mean = not distributed and not switch("rf_moments_use_fixed_masking")
    mean = reduce_mean(x, axis=axis, use_mask=use_mask or always_masks_mean)
    variance = reduce_mean(square(x - mean), axis=axis, use_mask=use_mask)
    if isinstance(correction, Tensor) or correction:
        count = count_items(x, axis, use_mask)
        variance = variance * (count / (count - correction))
    return mean, variance


def normalize(a: Tensor, *, axis: Axes, epsilon: float = 1e-6) -> Tensor:
    """Shifts and scales to mean 0 and variance 1 along `axis`."""
    mean, variance = moments(a, axis)
    return (a - mean) * rsqrt(variance + epsilon)


def has_other_ranks() -> bool:
    return (
        torch.distributed.is_available()
        and torch.distributed.is_initialized()
        and torch.distributed.get_world_size() > 1
    )


def _moments_of_all_ranks(x: Tensor, axis: Axes, use_mask: bool, correction: Any) -> tuple[Tensor, Tensor]:
    wide = x if x.dtype == "float64" else cast(x, "float32")
    total = reduce_sum(wide, axis=axis, use_mask=use_mask)
    own_count = like(total, torch.zeros_like(total.raw_tensor), total.dims) + count_items(x, axis, use_mask)
    sums, counts = _sum_over_ranks(torch.stack([total.raw_tensor, expanded(own_count, total.dims)]))
    count = wrap(counts.detach().clamp_min(1), total.dims)
    mean = like(total, sums, total.dims) / count
    squares = reduce_sum(square(wide - mean), axis=axis, use_mask=use_mask)
    variance = like(squares, _sum_over_ranks(squares.raw_tensor), squares.dims) / (count - correction)
    return cast(mean, x.dtype), cast(variance, x.dtype)


def _sum_over_ranks(raw: Any) -> Any:
    # A filler batch takes part in the exchange, also in that of the gradients, but adds nothing.
    return _AllReduce.apply(raw * 0 if get_run_ctx().is_filler else raw)  # type: ignore[no-untyped-call]


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, raw: Any) -> Any:
        total = raw.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return _AllReduce.apply(gradient)  # type: ignore[no-untyped-call]
