"""Joining tensors along a dim, padding and shifting."""

from collections.abc import Sequence
from typing import Any

import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import behavior_version, is_same_order
from returnn_core_frontend._ops.common import (
    adopt,
    as_dim,
    choose,
    expanded,
    lacks_sizes,
    like,
    own_dims,
    padded_size,
    replaced,
    sized_dim,
    sizes_on,
    union,
    with_first,
    wrap,
)
from returnn_core_frontend._ops.creation import feature_axis, full, range_over_dim
from returnn_core_frontend._ops.elementwise import abs as absolute
from returnn_core_frontend._ops.elementwise import clip_by_value, where
from returnn_core_frontend._ops.indexing import gather
from returnn_core_frontend._ops.shapes import pad_axis

__all__ = ["concat", "concat_features", "cum_concat_step", "pad", "shift_left", "shift_right", "stack", "unstack"]


def concat(
    *sources: tuple[Tensor, Dim],
    allow_broadcast: bool = False,
    out_dim: Dim | None = None,
    handle_dynamic_dims: bool | None = None,
) -> tuple[Tensor, Dim]:
    """Sources are (tensor, dim) pairs. Dynamic parts join without gaps."""
    sources = tuple((tensor, *own_dims(tensor, [dim])) for tensor, dim in sources)  # type: ignore[misc]
    tensors = [tensor for tensor, _ in sources]
    dims = [dim for _, dim in sources]
    others = [tensor.remaining_dims(dim) for tensor, dim in sources]
    rest, place = union(*others), tensors[0].get_axis_from_description(dims[0])
    if not allow_broadcast and any(len(own) != len(rest) for own in others):
        raise UserError(f"concat got tensors whose other dims differ: {tensors}. Pass allow_broadcast=True.")
    parts = [expanded(tensor, (*rest[:place], dim, *rest[place:]), *tensors) for tensor, dim in sources]
    raw = torch.cat(parts, place)
    has_gaps = any(dim.need_masking() for dim in dims[:-1])
    keeps_gaps = has_gaps and handle_dynamic_dims is False
    if keeps_gaps:
        out_dim = adopt(out_dim, sized_dim(raw.shape[place], (), "concat"))
    else:
        out_dim = adopt(out_dim, sum(dims[1:], dims[0]))
    feature_dim = tensors[0].feature_dim
    if feature_dim == dims[0]:
        feature_dim = out_dim
    joined = wrap(raw, (*rest[:place], out_dim, *rest[place:]), tensors[0].sparse_dim, feature_dim)
    if has_gaps and not keeps_gaps:
        joined = _close_gaps(joined, out_dim, dims, [part.shape[place] for part in parts])
    return joined, out_dim


def _close_gaps(joined: Tensor, out_dim: Dim, dims: list[Dim], widths: list[int]) -> Tensor:
    positions = indices = range_over_dim(out_dim, device=joined.device)
    end: Any = 0
    for dim, width in zip(dims[:-1], widths, strict=False):
        sizes = sizes_on(dim, joined.raw_tensor)
        end = sizes + end
        indices = indices + where(positions >= end, width - sizes, 0)
    closed = gather(joined, indices=clip_by_value(indices, 0, sum(widths) - 1), axis=out_dim)
    return with_first(closed.copy_masked(0, dims=[out_dim]), (*out_dim.get_size_tensor().dims, out_dim))


def concat_features(*sources: Tensor, allow_broadcast: bool = False) -> Tensor:
    """Joins tensors along their feature dims."""
    pairs = [(source, feature_axis(source, None, "concat_features")) for source in sources]
    return concat(*pairs, allow_broadcast=allow_broadcast)[0]


def cum_concat_step(
    source: Tensor, *, prev_accum: Tensor, axis: Dim, out_spatial_dim: Dim | None = None
) -> tuple[Tensor, Dim]:
    """Appends one frame to each sequence."""
    out_dim = out_spatial_dim
    # A static dim that fits needs no arithmetic on dims, which a search would feel.
    if out_dim is None or axis.dimension is None or out_dim.dimension != axis.dimension + 1:
        out_dim = adopt(out_dim, axis + 1)
    place = prev_accum.get_axis_from_description(axis)
    if axis.is_static() and is_same_order(source.dims, prev_accum.dims[:place] + prev_accum.dims[place + 1 :]):
        raw = source.raw_tensor.unsqueeze(place)
        if axis.dimension:
            raw = torch.cat([prev_accum.raw_tensor, raw], place)
        return replaced(prev_accum, raw, place, out_dim), out_dim
    step = Dim(1, name="step")
    frame = like(source, source.raw_tensor[None], (step, *source.dims))
    joined, _ = concat((prev_accum, axis), (frame, step), allow_broadcast=True, out_dim=out_dim)
    return with_first(joined, (*prev_accum.dims[:place], out_dim, *prev_accum.dims[place + 1 :])), out_dim


def stack(sources: Sequence[Tensor], *, out_dim: Dim | None = None) -> tuple[Tensor, Dim]:
    """Joins tensors with the same dims along a new one, which it returns too."""
    first, count = sources[0], Dim(len(sources), name="stack")
    if out_dim is None or out_dim.is_static() or lacks_sizes(out_dim):
        out_dim = adopt(out_dim, count)
    raw = torch.stack([expanded(source, first.dims, first) for source in sources])
    return like(first, raw, (out_dim, *first.dims)), out_dim


def unstack(source: Tensor, *, axis: Dim) -> tuple[Tensor, ...]:
    """One tensor for each position along the dim."""
    place = source.get_axis_from_description(axis)
    return tuple(replaced(source, item, place) for item in source.raw_tensor.unbind(place))


def pad(
    source: Tensor,
    *,
    axes: Sequence[Dim],
    padding: Sequence[tuple[Any, Any]],
    out_dims: Sequence[Dim] | None = None,
    mode: str = "constant",
    value: Any = None,
    handle_dynamic_dims: bool | None = None,
) -> tuple[Tensor, list[Dim]]:
    """With `handle_dynamic_dims`, right padding follows each sequence's own end. An amount may be a Dim."""
    if len(axes) != len(padding):
        raise UserError(f"pad got {len(axes)} axes but {len(padding)} (left, right) pairs. Give one pair per axis.")
    per_sequence = handle_dynamic_dims
    if per_sequence is None:
        per_sequence = behavior_version() >= 21
    if value is None:
        value = 0
    new_dims = []
    for number, (axis, amounts) in enumerate(zip(axes, padding, strict=True)):
        left, right = (Dim(amount) if isinstance(amount, Tensor) else amount for amount in amounts)
        padded = left + axis + right
        if not per_sequence and right and axis.need_masking():  # The old padding is then in the middle.
            padded = sized_dim(padded.get_dim_value(), (), "padded")
        out_dim = adopt(out_dims[number] if out_dims else None, padded)
        if mode == "constant":
            source = _pad_with(source, axis, left, right, out_dim, value, per_sequence)
        else:
            source = _pad_from_itself(source, axis, left, out_dim, mode, per_sequence)
        new_dims.append(out_dim)
    return source, new_dims


# Each maps positions outside of a sequence to positions inside.
_FOLDS = {
    "replicate": lambda position, size: clip_by_value(position, 0, size - 1),
    "reflect": lambda position, size: size - 1 - absolute(size - 1 - absolute(position)),
    "circular": lambda position, size: position % (size + (size == 0)),
}


def _pad_from_itself(source: Tensor, axis: Dim, left: Any, out_dim: Dim, mode: str, per_sequence: bool) -> Tensor:
    fold = choose("padding mode", mode, _FOLDS)
    size: Tensor | int = axis.get_dim_value()
    if per_sequence:
        size = sizes_on(axis, source.raw_tensor)
    if isinstance(left, Dim):
        left = sizes_on(left, source.raw_tensor)
    positions = fold(range_over_dim(out_dim, device=source.device) - left, size)
    positions.feature_dim = out_dim
    return gather(source, indices=clip_by_value(positions, 0, axis.get_dim_value() - 1), axis=axis)


def _pad_with(source: Tensor, axis: Dim, left: Any, right: Any, out_dim: Dim, value: Any, per_sequence: bool) -> Tensor:
    place = source.get_axis_from_description(axis)
    if isinstance(left, Dim) or isinstance(right, Dim) or isinstance(value, Tensor):
        rest = source.remaining_dims(axis)
        sides = [as_dim(side, "padding") for side in (left, right)]
        before, after = (
            full(
                dims=[*rest, side],
                fill_value=value,
                dtype=source.dtype,
                device=source.device,
                sparse_dim=source.sparse_dim,
            )
            for side in sides
        )
        closes_gaps = per_sequence or any(side.need_masking() for side in sides)
        joined, _ = concat(
            (before, sides[0]), (source, axis), (after, sides[1]), out_dim=out_dim, handle_dynamic_dims=closes_gaps
        )
        order = (*rest[:place], out_dim, *rest[place:])
        padded = replaced(source, joined.copy_compatible_to_dims_raw(order), place, out_dim)
        if left and isinstance(value, Tensor) and value.dims:  # In RETURNN, what comes first sets the order.
            return with_first(padded, (*value.dims, out_dim))
        return padded
    if per_sequence and right:
        source = source.copy_masked(value, dims=[axis])
    return replaced(source, pad_axis(source.raw_tensor, place, left, right, value), place, out_dim)


def shift_right(source: Tensor, *, axis: Dim, pad_value: Any, amount: int = 1) -> Tensor:
    """The dim stays, so the last items fall off."""
    padded, (longer,) = pad(source, axes=[axis], padding=[(amount, 0)], value=pad_value, handle_dynamic_dims=False)
    place = padded.get_axis_from_description(longer)
    (axis,) = own_dims(source, [axis])
    return replaced(padded, padded.raw_tensor.narrow(place, 0, padded_size(axis, source)), place, axis)


def shift_left(source: Tensor, *, axis: Dim, pad_value: Any, amount: int = 1) -> Tensor:
    """The dim stays, so the first items fall off, and `pad_value` follows each sequence's end."""
    place = source.get_axis_from_description(axis)
    padded, _ = pad(source, axes=[axis], padding=[(0, amount)], value=pad_value, handle_dynamic_dims=True)
    return like(source, padded.raw_tensor.narrow(place, amount, source.raw_tensor.shape[place]), source.dims)
