"""Picking positions, and writing to them."""

import builtins
import math
from typing import Any

import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._ops.common import (
    Axes,
    adopt,
    aligned,
    as_dims,
    as_number,
    choose,
    expanded,
    extreme,
    like,
    replaced,
    sized_dim,
    sizes_on,
    union,
    valid,
    without,
    wrap,
)
from returnn_core_frontend._ops.creation import convert_to_tensor, range_over_dim
from returnn_core_frontend._ops.elementwise import clip_by_value, maximum, where
from returnn_core_frontend._ops.shapes import split_dims
from returnn_core_frontend._switches import switch

__all__ = ["gather", "one_hot", "reverse_sequence", "scatter", "slice", "sparse_to_dense"]

_ALL = builtins.slice(None)


def gather(source: Tensor, *, indices: Tensor | int, axis: Dim | None = None, clip_to_valid: bool = False) -> Tensor:
    """Dims that `source` and `indices` share are aligned. The other dims of `indices` take the place of `axis`."""
    axis = axis or getattr(indices, "sparse_dim", None)
    if axis is None:
        raise UserError(f"gather needs an axis, as the indices {indices} have no sparse dim.")
    place, raw = source.get_axis_from_description(axis), source.raw_tensor
    if clip_to_valid:
        indices = _clipped(convert_to_tensor(indices, keep_scalar_on_cpu=True), axis)
    if not isinstance(indices, Tensor):
        return replaced(source, raw[(*(_ALL,) * place, indices)], place)
    before, after = source.dims[:place], source.dims[place + 1 :]
    new = without(indices.dims, before + after)
    if not torch.is_tensor(raw):  # Strings stay in NumPy.
        if len(new) < len(indices.dims):
            raise UserError(f"{source} is a NumPy array, so the indices {indices} cannot share dims with it.")
        return replaced(source, raw.take(indices.raw_tensor.cpu().numpy(), place), place, *new)
    index = aligned(indices, new if len(new) == len(indices.dims) else (*before, *new, *after)).to(
        raw.device, torch.int64
    )
    if len(new) == len(indices.dims):
        from_start = index.where(index >= 0, index + raw.shape[place])
        sizes, picked = index.shape, raw.index_select(place, from_start.reshape(-1))
    else:
        sizes = index.shape[place : place + len(new)]
        index = index.reshape(*index.shape[:place], math.prod(sizes), *index.shape[place + len(new) :])
        picked = raw.gather(place, index.expand(*raw.shape[:place], -1, *raw.shape[place + 1 :]))
    result = replaced(source, picked.reshape((*raw.shape[:place], *sizes, *raw.shape[place + 1 :])), place, *new)
    if source.feature_dim == axis:
        result.feature_dim = indices.feature_dim
    return result


def _clipped(indices: Tensor, axis: Dim) -> Tensor:
    last = sizes_on(axis, indices.raw_tensor) - 1 if axis.need_masking() else axis.get_dim_value() - 1
    return clip_by_value(clip_by_value(indices, None, last), 0)


def slice(  # noqa: A001
    source: Tensor,
    *,
    axis: Dim,
    start: Any = None,
    end: Any = None,
    step: int | None = None,
    size: Any = None,
    out_dim: Dim | None = None,
) -> tuple[Tensor, Dim]:
    """Bounds may be Tensors, and `size` may be a Dim. A negative bound counts from each sequence's end."""
    if not isinstance(step, int | None) or (step or 1) < 0:
        raise UserError(
            f"slice does not support step={step!r}. Use a positive int, and reverse_sequence to turn round."
        )
    start, end = (bound.get_size_tensor() if isinstance(bound, Dim) else bound for bound in (start, end))
    start = 0 if start is None else start
    if isinstance(start, int) and start < 0:
        start = maximum((axis.get_size_tensor() if axis.is_dynamic() else axis.get_dim_value()) + start, 0)
    elif isinstance(start, int) and axis.is_static():
        start = min(start, axis.get_dim_value())
    if out_dim is None or out_dim.is_dynamic() or size is not None or end is not None:
        out_dim = adopt(out_dim, _sliced_dim(axis, start, end, size).ceildiv_right(step or 1))
    place, length = source.get_axis_from_description(axis), out_dim.get_dim_value()
    if not isinstance(start, Tensor) or not start.dims:
        first = int(aligned(start, ()))
        raw = source.raw_tensor[(*(_ALL,) * place, builtins.slice(first, first + length * (step or 1), step))]
        if raw.shape[place] != length:
            raise UserError(
                f"slice cannot take {length} items from position {first} of {axis} in {source}, "
                f"which has {source.raw_tensor.shape[place]}. Pad it first, or take fewer."
            )
        return replaced(source, raw, place, out_dim), out_dim
    positions = range_over_dim(out_dim, device=start.device) * (step or 1) + start
    return gather(source, indices=positions, axis=axis, clip_to_valid=True), out_dim


def _sliced_dim(axis: Dim, start: Any, end: Any, size: Any) -> Dim:
    if isinstance(size, Dim):
        return size
    if size is None:
        from_end = end is None or (isinstance(end, int) and end < 0)
        if from_end and not isinstance(start, Tensor):
            return axis.sub_left(start) + (end or 0)
        if from_end:
            end = sizes_on(axis, start.raw_tensor) + (end or 0)
        elif isinstance(end, int) and axis.is_static():
            end = min(end, axis.get_dim_value())
        size = end - start
    if isinstance(size, Tensor):
        return sized_dim(size.raw_tensor.clip(0), size.dims, "slice")
    return Dim(max(size, 0), name="slice")


def reverse_sequence(tensor: Tensor, *, axis: Dim, handle_dynamic_dims: bool = True) -> Tensor:
    if not handle_dynamic_dims or not axis.need_masking():
        return like(tensor, tensor.raw_tensor.flip(tensor.get_axis_from_description(axis)), tensor.dims)
    positions = sizes_on(axis, tensor.raw_tensor) - 1 - range_over_dim(axis, device=tensor.device)
    return gather(tensor, indices=clip_by_value(positions, 0), axis=axis)


def sparse_to_dense(labels: Any, *, label_value: Any, other_value: Any, axis: Dim | None = None) -> Tensor:
    labels = convert_to_tensor(labels)
    axis = axis or labels.sparse_dim
    if axis is None:
        raise UserError(f"sparse_to_dense needs an axis, as {labels} has no sparse dim.")
    is_label = labels == range_over_dim(axis, device=labels.device)
    dense = where(is_label, label_value, other_value, allow_broadcast_all_sources=True)
    dense.feature_dim = axis
    return dense


def one_hot(source: Tensor) -> Tensor:
    return sparse_to_dense(source, label_value=1.0, other_value=0.0)


def scatter(
    source: Tensor,
    *,
    indices: Tensor,
    indices_dim: Axes,
    mode: str = "sum",
    fill_value: Any = None,
    out_dim: Axes | None = None,
    use_mask: bool | None = None,
) -> Tensor:
    """Accumulates the items along `indices_dim` at the positions that `indices` names. The rest get `fill_value`."""
    out_dim, dims = out_dim or indices.sparse_dim, as_dims(indices_dim)
    if out_dim is None:
        raise UserError(f"scatter needs out_dim, as the indices {indices} have no sparse dim.")
    if not isinstance(out_dim, Dim):  # The indices count row-major over these dims.
        flat = Dim(math.prod(dim.get_dim_value() for dim in out_dim), name="flat")
        options: dict[str, Any] = {"mode": mode, "fill_value": fill_value, "use_mask": use_mask, "out_dim": flat}
        return split_dims(scatter(source, indices=indices, indices_dim=dims, **options), axis=flat, dims=out_dim)
    accumulate, neutral = choose("scatter mode", mode, _SCATTER_MODES)
    rest, size = without(union(source.dims, indices.dims), dims), out_dim.get_dim_value()
    values = wrap(expanded(source, rest + dims, indices), rest + dims)
    raw, index = values.raw_tensor, expanded(indices, rest + dims, source).to(values.device, torch.int64)
    if math.isinf(neutral) and not raw.is_floating_point():
        neutral = extreme(raw, lowest=neutral < 0)
    fill_value = neutral if fill_value is None else as_number(fill_value, "fill_value")
    mask = (
        valid(values, dims)
        if switch("rf_use_mask", True if use_mask is None and mode == "logsumexp" else use_mask)
        else None
    )
    if mask is not None and mode != "logsumexp" and not switch("rf_scatter_use_fixed_masking"):
        raw, index = raw.masked_fill(~mask, fill_value), index.where(mask, index.clamp(0, size))
    elif mask is not None:
        raw, index = raw.masked_fill(~mask, 0), index.masked_fill(~mask, size)  # A spare position takes the padding.
    raw, index = raw.flatten(len(rest)), index.flatten(len(rest))
    target = raw.new_full((*raw.shape[:-1], size + 1), fill_value)
    return like(source, accumulate(target, index, raw)[..., :size], (*rest, out_dim))


def _scatter_with(reduction: str) -> Any:
    return lambda target, index, raw: target.scatter_reduce(-1, index, raw, reduction, include_self=False)


def _scatter_logsumexp(target: Any, index: Any, raw: Any) -> Any:
    peak = _scatter_with("amax")(target, index, raw.detach()).nan_to_num(neginf=0.0)
    total = torch.zeros_like(target).scatter_add(-1, index, (raw - peak.gather(-1, index)).exp())
    return torch.where(total > 0, total.clamp_min(torch.finfo(total.dtype).tiny).log() + peak, target)


_SCATTER_MODES = {
    "sum": (_scatter_with("sum"), 0),
    "mean": (_scatter_with("mean"), 0),
    "max": (_scatter_with("amax"), -math.inf),
    "min": (_scatter_with("amin"), math.inf),
    "logsumexp": (_scatter_logsumexp, -math.inf),
}
