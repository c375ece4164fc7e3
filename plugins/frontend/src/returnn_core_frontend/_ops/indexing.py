"""Picking positions, and writing to them."""

import builtins
import math
from typing import Any

import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import to_device
from returnn_core_frontend._ops.common import (
    adopt,
    aligned,
    choose,
    expanded,
    like,
    masked,
    replaced,
    sized_dim,
    sizes_on,
    union,
    without,
    wrap,
)
from returnn_core_frontend._ops.creation import convert_to_tensor, range_over_dim
from returnn_core_frontend._ops.elementwise import clip_by_value, maximum, where
from returnn_core_frontend._ops.shapes import expand_dim

__all__ = ["gather", "one_hot", "repeat", "reverse_sequence", "search_sorted", "slice", "sparse_to_dense"]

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
    if len(new) == len(indices.dims):
        index = to_device(indices.raw_tensor, raw.device).long()
        from_start = index.where(index >= 0, index + raw.shape[place])
        sizes, picked = index.shape, raw.index_select(place, from_start.reshape(-1))
    else:
        index = to_device(aligned(indices, (*before, *new, *after)), raw.device).long()
        sizes = index.shape[place : place + len(new)]
        index = index.reshape(*index.shape[:place], math.prod(sizes), *index.shape[place + len(new) :])
        picked = raw.gather(place, index.expand(*raw.shape[:place], -1, *raw.shape[place + 1 :]))
    result = replaced(source, picked.reshape((*raw.shape[:place], *sizes, *raw.shape[place + 1 :])), place, *new)
    if source.feature_dim == axis:
        result.feature_dim = indices.feature_dim
    return result


def _clipped(indices: Tensor, axis: Dim) -> Tensor:
    size: Tensor | int = axis.get_dim_value()
    if axis.need_masking():
        size = sizes_on(axis, indices.raw_tensor)
    return clip_by_value(clip_by_value(indices, None, size - 1), 0)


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
    if start is None:
        start = 0
    if isinstance(start, int) and start < 0 and axis.is_dynamic():
        start = maximum(axis.get_size_tensor() + start, 0)
    elif isinstance(start, int) and start < 0:
        start = max(axis.get_dim_value() + start, 0)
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
    positions = start + range_over_dim(out_dim, device=start.device) * (step or 1)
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
    """Turns each sequence round within its own length; without `handle_dynamic_dims`, the padded axis."""
    if not handle_dynamic_dims or not axis.need_masking():
        return like(tensor, tensor.raw_tensor.flip(tensor.get_axis_from_description(axis)), tensor.dims)
    positions = sizes_on(axis, tensor.raw_tensor) - 1 - range_over_dim(axis, device=tensor.device)
    return gather(tensor, indices=clip_by_value(positions, 0), axis=axis)


def sparse_to_dense(labels: Any, *, label_value: Any, other_value: Any, axis: Dim | None = None) -> Tensor:
    """`label_value` at each label's class along `axis`, by default the sparse dim, and else `other_value`."""
    labels = convert_to_tensor(labels)
    axis = axis or labels.sparse_dim
    if axis is None:
        raise UserError(f"sparse_to_dense needs an axis, as {labels} has no sparse dim.")
    is_label = labels == range_over_dim(axis, device=labels.device)
    dense = where(is_label, label_value, other_value, allow_broadcast_all_sources=True)
    dense.feature_dim = axis
    return dense


def one_hot(source: Tensor) -> Tensor:
    """1.0 at each label's class, and 0.0 at the others."""
    return sparse_to_dense(source, label_value=1.0, other_value=0.0)


def search_sorted(
    sorted_seq: Tensor, values: Tensor, *, axis: Dim, side: str = "left", out_dtype: str = "int32"
) -> Tensor:
    """Where each value would be inserted along `axis` to keep the order, as in `numpy.searchsorted`."""
    batch = tuple(sorted_seq.remaining_dims(axis))
    if axis.need_masking() or without(batch, values.dims):
        raise UserError(
            f"search_sorted cannot look for {values} along {axis} of {sorted_seq}. "
            "Use an axis without padding, and give the values all of the other dims."
        )
    rest = without(values.dims, batch)
    wanted = expanded(values, batch + rest)
    found = torch.searchsorted(
        expanded(sorted_seq, (*batch, axis)).contiguous(),
        wanted.reshape(*wanted.shape[: len(batch)], math.prod(wanted.shape[len(batch) :])).contiguous(),
        right=choose("side", side, {"left": False, "right": True}),
        out_int32=choose("out_dtype", out_dtype, {"int32": True, "int64": False}),
    )
    return wrap(found.reshape(wanted.shape), batch + rest, axis)


def repeat(
    values: Tensor,
    *,
    in_spatial_dim: Dim,
    repeats: Tensor,
    out_spatial_dim: Dim | None = None,
    max_len_factor: float | None = None,
) -> tuple[Tensor, Dim]:
    """Frame t appears `repeats[t]` times. With `max_len_factor`, no sequence grows by more than that factor."""
    if "int" not in repeats.dtype:
        raise UserError(f"repeat got the repeats {repeats}. Use whole numbers.")
    batch = without(union(repeats.dims, in_spatial_dim.get_size_tensor().dims), [in_spatial_dim])
    order = (*batch, in_spatial_dim)
    counts = masked(wrap(expanded(repeats, order, values), order), [in_spatial_dim], 0).long()
    if max_len_factor is not None:
        lengths = expanded(sizes_on(in_spatial_dim, counts), batch, values, repeats)
        counts = _limited(counts, lengths, max_len_factor)
    out_dim = sized_dim(counts.sum(-1), batch, "repeated", out_spatial_dim)
    positions = torch.arange(out_dim.get_dim_value(), device=counts.device).expand(*counts.shape[:-1], -1)
    frames = torch.searchsorted(counts.cumsum(-1).contiguous(), positions.contiguous(), right=True)
    indices = wrap(frames, (*batch, out_dim))
    for dim in without(batch, values.dims):
        values = expand_dim(values, dim)
    return gather(values, indices=indices, axis=in_spatial_dim, clip_to_valid=True), out_dim


def _limited(counts: Any, lengths: Any, factor: float) -> Any:
    """Shrinks what exceeds one repeat by the same share, so that no frame is lost."""
    if factor < 1:
        raise UserError(f"repeat got max_len_factor={factor}. Use 1 or more.")
    limit = (lengths * factor).long()[..., None]
    total = counts.sum(-1, keepdim=True)
    kept = (counts > 0).sum(-1, keepdim=True)
    shrunk = 1 + (counts - 1) * (limit - kept).clamp_min(0) // (total - kept).clamp_min(1)
    return torch.where((total > limit) & (counts > 0), shrunk, counts)
