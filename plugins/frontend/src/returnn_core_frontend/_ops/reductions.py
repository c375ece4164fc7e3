"""Operations across the positions of a dim. All leave out padding."""

import math
from collections.abc import Callable
from typing import Any

import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import places_in
from returnn_core_engine_torch import reduce_sum
from returnn_core_frontend._ops.common import (
    Axes,
    Number,
    as_dim,
    as_dims,
    choose,
    expanded,
    extreme,
    like,
    masked,
    replaced,
    union,
    valid,
    with_first,
    without,
    wrap,
)
from returnn_core_frontend._ops.creation import cast, feature_axis
from returnn_core_frontend._ops.elementwise import log, maximum

__all__ = [
    "cumsum",
    "dot",
    "log_softmax",
    "matmul",
    "reduce",
    "reduce_all",
    "reduce_any",
    "reduce_argmax",
    "reduce_argmin",
    "reduce_logmeanexp",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_out",
    "reduce_sum",
    "softmax",
    "sort",
    "top_k",
    "top_p_mask",
]


def _masked_if(use_mask: bool, source: Tensor, dims: tuple[Dim, ...], neutral: Number) -> Any:
    if use_mask:
        return masked(source, dims, neutral)
    return source.raw_tensor


def _reduce(
    source: Tensor, axis: Axes, use_mask: bool, operation: Callable[[Any, Any], Any], neutral: Number
) -> Tensor:
    dims = as_dims(axis)
    if not dims:
        return source
    axes = source.get_axes_from_description(dims)
    raw = operation(_masked_if(use_mask, source, dims, neutral), axes)
    return like(source, raw, tuple([dim for place, dim in enumerate(source.dims) if place not in axes]))


def count_items(source: Tensor, axis: Axes, use_mask: bool) -> int | Tensor:
    """How many items each reduction covers: a number, or a Tensor where there is padding."""
    dims, shape = as_dims(axis), source.raw_tensor.shape
    axes = source.get_axes_from_description(dims)
    mask = valid(source, dims) if use_mask else None
    if mask is None:
        return math.prod(shape[place] for place in axes)
    counts = mask.sum(axes) * math.prod(shape[place] for place in axes if mask.shape[place] == 1)
    return wrap(counts, without(source.dims, dims))


def reduce_max(source: Tensor, *, axis: Axes, use_mask: bool = True) -> Tensor:
    """The largest valid item along `axis`."""
    return _reduce(source, axis, use_mask, torch.amax, extreme(source.raw_tensor, lowest=True))


def reduce_min(source: Tensor, *, axis: Axes, use_mask: bool = True) -> Tensor:
    """The smallest valid item along `axis`."""
    return _reduce(source, axis, use_mask, torch.amin, extreme(source.raw_tensor, lowest=False))


def reduce_all(source: Tensor, *, axis: Axes, use_mask: bool = True) -> Tensor:
    """Whether all valid items along `axis` are true."""
    return _reduce(source, axis, use_mask, torch.all, 1)


def reduce_any(source: Tensor, *, axis: Axes, use_mask: bool = True) -> Tensor:
    """Whether any valid item along `axis` is true."""
    return _reduce(source, axis, use_mask, torch.any, 0)


def reduce_logsumexp(source: Tensor, *, axis: Axes, use_mask: bool = True) -> Tensor:
    """The logarithm of the sum of exp(x) over the valid items along `axis`."""
    return _reduce(source, axis, use_mask, torch.logsumexp, extreme(source.raw_tensor, lowest=True))


def reduce_mean(source: Tensor, *, axis: Axes, use_mask: bool = True) -> Tensor:
    """The mean of the valid items along `axis`."""
    count = count_items(source, axis, use_mask)
    if isinstance(count, int) and source.raw_tensor.is_floating_point():
        return _reduce(source, axis, False, torch.mean, 0)
    return _reduce(source, axis, use_mask, torch.sum, 0) / count


def reduce_logmeanexp(source: Tensor, *, axis: Axes, use_mask: bool = True) -> Tensor:
    """The logarithm of the mean of exp(x) over the valid items along `axis`."""
    count = count_items(source, axis, use_mask)
    log_count = log(count) if isinstance(count, Tensor) else math.log(count)
    return reduce_logsumexp(source, axis=axis, use_mask=use_mask) - log_count


def _position_of(source: Tensor, axis: Axes, use_mask: bool, *, largest: bool) -> Tensor:
    dims = as_dims(axis)
    rest = tuple(source.remaining_dims(dims))
    neutral = extreme(source.raw_tensor, lowest=largest)
    raw = _flattened(source, rest, dims, neutral, use_mask)
    find = torch.argmax if largest else torch.argmin
    return wrap(find(raw, -1), rest, math.prod(dims[1:], start=dims[0]))


def _flattened(source: Tensor, rest: tuple[Dim, ...], dims: tuple[Dim, ...], neutral: Number, use_mask: bool) -> Any:
    """The raw tensor with `dims` merged into its last axis."""
    raw = _masked_if(use_mask, source, dims, neutral)
    return expanded(wrap(raw, source.dims), rest + dims).flatten(len(rest))


def reduce_argmax(source: Tensor, *, axis: Axes, use_mask: bool = True) -> Tensor:
    """The position of the largest valid item; row-major if `axis` is a list."""
    return _position_of(source, axis, use_mask, largest=True)


def reduce_argmin(source: Tensor, *, axis: Axes, use_mask: bool = True) -> Tensor:
    """The position of the smallest valid item; row-major if `axis` is a list."""
    return _position_of(source, axis, use_mask, largest=False)


_MODES: dict[str, Callable[..., Tensor]] = {
    "sum": reduce_sum,
    "max": reduce_max,
    "min": reduce_min,
    "mean": reduce_mean,
    "avg": reduce_mean,
    "logsumexp": reduce_logsumexp,
    "logmeanexp": reduce_logmeanexp,
    "all": reduce_all,
    "any": reduce_any,
    "argmax": reduce_argmax,
    "argmin": reduce_argmin,
}


def reduce(source: Tensor, *, mode: str, axis: Axes, use_mask: bool = True) -> Tensor:
    """Calls `reduce_<mode>`."""
    result: Tensor = choose("reduction", mode, _MODES)(source, axis=axis, use_mask=use_mask)
    return result


def reduce_out(source: Tensor, *, mode: str, num_pieces: int | Dim, out_dim: Dim | None = None) -> Tensor:
    """Reduces groups of adjacent features."""
    features = feature_axis(source, None, "reduce_out")
    pieces = as_dim(num_pieces, "pieces")
    out_dim, place = out_dim or features // num_pieces, source.get_axis_from_description(features)
    grouped = source.raw_tensor.unflatten(place, (out_dim.get_dim_value(), pieces.get_dim_value()))
    result = reduce(replaced(source, grouped, place, out_dim, pieces), mode=mode, axis=pieces)
    result.feature_dim = out_dim
    return result


def softmax(a: Tensor, *, axis: Dim, use_mask: bool = True) -> Tensor:
    """Probabilities over the valid items along `axis`."""
    raw = _masked_if(use_mask, a, (axis,), -math.inf)
    return wrap(raw.softmax(a.get_axis_from_description(axis)), a.dims, None, a.feature_dim)


def log_softmax(a: Tensor, *, axis: Dim, use_mask: bool = True) -> Tensor:
    """The logarithm of `softmax`."""
    raw = _masked_if(use_mask, a, (axis,), -math.inf)
    return wrap(raw.log_softmax(a.get_axis_from_description(axis)), a.dims, None, a.feature_dim)


def cumsum(source: Tensor, *, spatial_dim: Dim) -> Tensor:
    """The running sum along the dim."""
    raw = source.raw_tensor
    dtype = None if raw.dtype is torch.bool else raw.dtype
    return like(source, raw.cumsum(source.get_axis_from_description(spatial_dim), dtype=dtype), source.dims)


def top_k(
    source: Tensor, *, axis: Axes, k: int | Tensor | None = None, k_dim: Dim | None = None, sorted: bool = True
) -> tuple[Tensor, Any, Dim]:
    """Values, indices and their dim. Several axes are searched jointly, and give a list of indices."""
    if k is None and k_dim is None:
        raise UserError("top_k needs k or k_dim.")
    k_dim, dims = k_dim or Dim(k, name="top-k"), as_dims(axis)
    if k is not None and k_dim.is_dynamic():
        k_dim.dyn_size_ext = k if isinstance(k, Tensor) else Dim(k).get_size_tensor()
    rest = tuple(source.remaining_dims(dims))
    neutral = -math.inf if source.raw_tensor.is_floating_point() else extreme(source.raw_tensor, lowest=True)
    candidates, count = _flattened(source, rest, dims, neutral, use_mask=True), k_dim.get_dim_value()
    if count > candidates.shape[-1]:
        raise UserError(f"top_k cannot take {count} of the {candidates.shape[-1]} items along {list(dims)}. Lower k.")
    values, flat = candidates.topk(count, sorted=sorted)
    indices = []
    for dim in reversed(dims[1:]):
        size = source.raw_tensor.shape[source.get_axis_from_description(dim)]
        indices.append(wrap(flat % size, (*rest, k_dim), dim))
        flat = flat // size
    indices.append(wrap(flat, (*rest, k_dim), dims[0]))
    feature_dim = k_dim if source.feature_dim in dims else source.feature_dim
    best = wrap(values, (*rest, k_dim), source.sparse_dim, feature_dim)
    if isinstance(axis, Dim):
        return best, indices[0], k_dim
    return best, indices[::-1], k_dim


def top_p_mask(
    probs: Tensor, *, axis: Dim, p: float | Tensor, one_more: bool = True, min_tokens_to_keep: int = 1
) -> Tensor:
    """True for the likeliest entries that sum to at most `p`, for one more if `one_more`, and for a minimum."""
    probs = with_first(probs, probs.remaining_dims(axis))
    descending, order, ranked = sort(probs, axis=axis, descending=True)
    kept = reduce_sum(cast(cumsum(descending, spatial_dim=ranked) <= p, "int32"), axis=ranked) + int(one_more)
    ranks = order.raw_tensor.argsort()
    is_kept: Tensor = wrap(ranks, probs.dims, None, probs.feature_dim) < maximum(kept, min_tokens_to_keep)
    return is_kept


def sort(source: Tensor, *, axis: Dim, descending: bool = False, stable: bool = True) -> tuple[Tensor, Tensor, Dim]:
    """Values, indices and their dim, which is their last axis."""
    source = with_first(source, source.remaining_dims(axis))
    out_dim = axis.copy(same_as_self=False, description="sorted")
    raw = masked(source, (axis,), extreme(source.raw_tensor, lowest=descending))
    values, indices = raw.sort(descending=descending, stable=stable)
    result = replaced(source, values, raw.ndim - 1, out_dim)
    return result, wrap(indices, result.dims, axis), out_dim


def matmul(a: Tensor, b: Tensor, *, reduce: Axes, use_mask: bool = True) -> Tensor:
    """Contracts `reduce`. Other dims that both have are batch axes."""
    dims = as_dims(reduce)
    if missing := [dim for dim in dims if dim not in a.dims or dim not in b.dims]:
        raise UserError(f"matmul cannot contract {missing}: the operands are {a} and {b}. Both need those dims.")
    if use_mask and any(dim.need_masking() for dim in dims):
        a, b = _zero_padded(a, dims), _zero_padded(b, dims)
    rest_a, rest_b = a.remaining_dims(dims), b.remaining_dims(dims)
    out = union([dim for dim in rest_a if dim in rest_b], rest_a, rest_b)
    raw = torch.einsum(a.raw_tensor, _labels(a, dims, out), b.raw_tensor, _labels(b, dims, out), list(range(len(out))))
    return wrap(raw, out, None, next((t.feature_dim for t in (b, a) if t.feature_dim in out), None))


def _zero_padded(x: Tensor, dims: tuple[Dim, ...]) -> Tensor:
    """An operand first gets the dims that the sizes depend on."""
    needed = [d for dim in dims if dim.need_masking() for d in dim.get_size_tensor().dims if d not in x.dims]
    order = (*dict.fromkeys(needed), *x.dims)
    x = like(x, expanded(x, order), order)
    return like(x, masked(x, dims, 0), order)


def _labels(x: Tensor, contracted: tuple[Dim, ...], out: tuple[Dim, ...]) -> list[int]:
    labels = {axis: len(out) + number for number, axis in enumerate(x.get_axes_from_description(contracted))}
    kept = iter(places_in(x.remaining_dims(contracted), out))
    return [labels[axis] if axis in labels else next(kept) for axis in range(len(x.dims))]


dot = matmul
