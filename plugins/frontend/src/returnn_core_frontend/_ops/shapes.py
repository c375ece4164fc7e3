"""Adding, dropping, renaming, merging and splitting dims."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import behavior_version
from returnn_core_frontend._ops.common import (
    adopt,
    as_number,
    expanded,
    has_own_lengths,
    lacks_sizes,
    like,
    masked,
    own_dims,
    padded_size,
    replaced,
    sized_dim,
    wrap,
)
from returnn_core_frontend._ops.creation import feature_axis, range_over_dim
from returnn_core_frontend._ops.elementwise import identity, sigmoid
from returnn_core_frontend._ops.packed import has_rows

__all__ = [
    "expand_dim",
    "expand_dims",
    "gating",
    "merge_dims",
    "range_over_merged_dims",
    "replace_dim",
    "replace_dim_v2",
    "reshape",
    "split",
    "split_dims",
    "squeeze",
]


def squeeze(source: Tensor, axis: Dim) -> Tensor:
    """Drops a dim of size 1."""
    place = source.get_axis_from_description(axis)
    if source.raw_tensor.shape[place] != 1:
        raise UserError(f"squeeze cannot drop {axis} of {source}, as its size is not 1.")
    return replaced(source, source.raw_tensor.squeeze(place), place)


def expand_dim(source: Tensor, dim: Dim) -> Tensor:
    """Repeats the tensor along a new dim. A static one goes before the features, a dynamic one after its kind."""
    if dim in source.dims:
        raise UserError(f"{source} already has the dim {dim}. Expand it by a new one.")
    place = _place_for(dim, source)
    dims = (*source.dims[:place], dim, *source.dims[place:])
    return like(source, expanded(source, dims), dims)


def _place_for(new: Dim, source: Tensor) -> int:
    if new.is_dynamic():
        places = [place + 1 for place, dim in enumerate(source.dims) if dim.is_dynamic()]
        return max(places, default=len(source.dims))
    if source.feature_dim_axis is None:
        return len(source.dims)
    return source.feature_dim_axis


def expand_dims(source: Tensor, dims: Sequence[Dim]) -> Tensor:
    """`expand_dim` for each of the dims."""
    for dim in dims:
        source = expand_dim(source, dim)
    return source


def replace_dim(source: Tensor, *, in_dim: Dim, out_dim: Dim | None = None) -> tuple[Tensor, Dim]:
    """Names an axis by another dim: `out_dim`, or a new one with the same sizes."""
    place = source.get_axis_from_description(in_dim)
    if out_dim is None:
        out_dim = in_dim.copy(same_as_self=False)
    elif adopt(out_dim, in_dim).get_dim_value() > source.raw_tensor.shape[place]:
        raise UserError(
            f"{in_dim} of {source} has {source.raw_tensor.shape[place]} positions, "
            f"but {out_dim} needs {out_dim.get_dim_value()}. Use replace_dim_v2 to pad it."
        )
    return replaced(source, source.raw_tensor, place, out_dim), out_dim


def replace_dim_v2(
    source: Tensor, *, in_dim: Dim, out_dim: Dim, allow_expand: bool = True, allow_shrink: bool = True
) -> Tensor:
    """Also cuts the axis, or pads it with zeros."""
    place, raw = source.get_axis_from_description(in_dim), source.raw_tensor
    if lacks_sizes(out_dim):
        adopt(out_dim, in_dim)
    growth = out_dim.get_dim_value() - raw.shape[place]
    if (growth > 0 and not allow_expand) or (growth < 0 and not allow_shrink):
        raise UserError(f"{in_dim} and {out_dim} differ by {growth}. Pass allow_expand or allow_shrink.")
    if growth > 0:
        if has_own_lengths(source, in_dim) and behavior_version() >= 21:
            raw = masked(source, (in_dim,), 0)
        raw = pad_axis(raw, place, 0, growth)
    return replaced(source, raw.narrow(place, 0, out_dim.get_dim_value()), place, out_dim)


def pad_axis(raw: Any, axis: int, left: int, right: int, value: Any = 0) -> Any:
    if left or right:
        return F.pad(raw, (0, 0) * (raw.ndim - 1 - axis) + (left, right), value=value)
    return raw


def merge_dims(source: Tensor, *, dims: Sequence[Dim], out_dim: Dim | None = None) -> tuple[Tensor, Dim]:
    """Row-major. Padding that ends up in the middle of the new axis counts as content."""
    if not dims:
        out_dim = out_dim or Dim(1, name="merged")
        return expand_dim(source, out_dim), out_dim
    first = min(source.get_axes_from_description(dims))
    rest = source.remaining_dims(dims)
    raw = source.copy_compatible_to_dims_raw((*rest[:first], *own_dims(source, dims), *rest[first:]))
    raw = raw.flatten(first, first + len(dims) - 1)
    has_gaps = any(dim.need_masking() for dim in dims[1:])
    if has_gaps or (dims[0].need_masking() and any(dim in dims for dim in dims[0].get_size_tensor().dims)):
        merged = sized_dim(raw.shape[first], (), "merged")
    else:
        merged = math.prod(dims[1:], start=dims[0])
    out_dim = adopt(out_dim, merged)
    feature_dim = out_dim if source.feature_dim in dims else source.feature_dim
    return wrap(raw, (*rest[:first], out_dim, *rest[first:]), source.sparse_dim, feature_dim), out_dim


def range_over_merged_dims(dims: Sequence[Dim], *, dtype: str | None = None, device: str | None = None) -> Tensor:
    """The position that each item would have after `merge_dims`."""
    sizes = [dim.get_dim_value() for dim in dims]
    flat = range_over_dim(Dim(math.prod(sizes)), dtype=dtype, device=device)
    merged = flat.sparse_dim
    if merged is not None and dims:
        merged = math.prod(dims[1:], start=dims[0])
    return wrap(flat.raw_tensor.view(sizes), tuple(dims), merged)


def split_dims(
    source: Tensor, *, axis: Dim, dims: Sequence[Dim], pad_to_multiples: bool | None = None, pad_value: Any = None
) -> Tensor:
    """The inverse of `merge_dims`. One of `dims` may be without sizes, which then follow from the others."""
    place, raw = source.get_axis_from_description(axis), source.raw_tensor
    unknown = [dim for dim in dims if lacks_sizes(dim)]
    if len(unknown) > 1:
        raise UserError(f"split_dims cannot tell the sizes of both {unknown[0]} and {unknown[1]}. Give one its sizes.")
    if unknown:
        adopt(unknown[0], axis.ceildiv_right(math.prod(dim.get_dim_value() for dim in dims if dim not in unknown)))
    sizes = [dim.get_dim_value() for dim in dims]
    missing = math.prod(sizes) - raw.shape[place]
    if pad_to_multiples is None:
        pad_to_multiples = axis.is_dynamic()
    if missing > 0 and pad_to_multiples:
        value = as_number(pad_value, "pad_value") or 0
        raw = pad_axis(masked(source, (axis,), value), place, 0, missing, value)
    elif missing:
        raise UserError(f"The {raw.shape[place]} items along {axis} of {source} cannot be split into {list(dims)}.")
    return replaced(source, raw.unflatten(place, sizes), place, *dims)


def reshape(source: Tensor, in_dims: Sequence[Dim], out_dims: Sequence[Dim]) -> Tensor:
    """Merges `in_dims` row-major, and splits the result into `out_dims`."""
    merged, dim = merge_dims(source, dims=in_dims)
    if out_dims:
        return split_dims(merged, axis=dim, dims=out_dims, pad_to_multiples=False)
    return squeeze(merged, dim)


def split(source: Tensor, *, axis: Dim, out_dims: Sequence[Dim]) -> tuple[Tensor, ...]:
    """Cuts the axis into consecutive parts with these dims."""
    if has_rows(source, axis):
        return source.map_parts(lambda rows: split(rows, axis=axis, out_dims=out_dims))
    place = source.get_axis_from_description(axis)
    sizes = [dim.get_dim_value() for dim in out_dims]
    if sum(sizes) != padded_size(axis, source):
        raise UserError(f"The parts {list(out_dims)} do not add up to {axis} of {source}.")
    parts = torch.split_with_sizes(source.raw_tensor, sizes, place)
    return tuple([replaced(source, part, place, dim) for part, dim in zip(parts, out_dims, strict=True)])


def gating(
    x: Tensor,
    *,
    axis: Dim | None = None,
    gate_func: Callable[[Tensor], Tensor] = sigmoid,
    act_func: Callable[[Tensor], Tensor] = identity,
    out_dim: Dim | None = None,
) -> tuple[Tensor, Dim]:
    """act(first half) * gate(second half)."""
    axis = feature_axis(x, axis, "gating")
    out_dim = out_dim or axis.div_left(2)
    if gate_func is sigmoid and act_func is identity:
        return _glu(x, axis, out_dim), out_dim
    values, gates = split(x, axis=axis, out_dims=(out_dim, out_dim))
    return act_func(values) * gate_func(gates), out_dim


def _glu(x: Tensor, axis: Dim, out_dim: Dim) -> Tensor:
    if has_rows(x, axis):
        return x.map(lambda rows: _glu(rows, axis, out_dim))
    place = x.get_axis_from_description(axis)
    return replaced(x, F.glu(x.raw_tensor, place), place, out_dim)
