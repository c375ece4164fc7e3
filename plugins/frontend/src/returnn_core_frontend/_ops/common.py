"""What the operations share: lining up raw tensors by their dims, masks, and giving sizes to new dims."""

import math
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import current_run_context, places_in, to_device, union_of_dims

Axes = Dim | Sequence[Dim]
Number = int | float | bool
wrap = Tensor.wrap
union = union_of_dims


def as_dims(axes: Axes) -> tuple[Dim, ...]:
    if isinstance(axes, Dim):
        return (axes,)
    return tuple(axes)


def as_dim(size: Dim | int, name: str) -> Dim:
    if isinstance(size, Dim):
        return size
    return Dim(size, name=name)


def as_number(value: Any, name: str) -> Any:
    if isinstance(value, Tensor) and value.dims:
        raise UserError(f"{name} is {value}. Use a number, or a Tensor without dims.")
    if isinstance(value, Tensor):
        return value.raw_tensor.item()
    return value


def raw_or_none(optional: Tensor | None) -> Any:
    if optional is None:
        return None
    return optional.raw_tensor


def without(dims: Iterable[Dim], removed: Sequence[Dim]) -> tuple[Dim, ...]:
    """As `Tensor.remaining_dims`, but `removed` may have other dims too."""
    kept = list(dims)
    for dim in removed:
        if kept.count(dim) == 1:
            kept.remove(dim)
        elif dim in kept:
            _, place = max((other.match_priority, place) for place, other in enumerate(kept) if other == dim)
            del kept[place]
    return tuple(kept)


def own_dims(source: Tensor, dims: Sequence[Dim]) -> tuple[Dim, ...]:
    """The tensor's own objects for these dims. Of a dim that it has twice, that is the copy that a lookup finds."""
    return tuple([source.dims[axis] for axis in source.get_axes_from_description(dims)])


def like(source: Tensor, raw: Any, dims: tuple[Dim, ...]) -> Tensor:
    """A result that keeps the source's sparse dim, and its feature dim if that is still there."""
    return wrap(raw, dims, source.sparse_dim, source.feature_dim if source.feature_dim in dims else None)


def replaced(source: Tensor, raw: Any, axis: int, *new: Dim) -> Tensor:
    """A result with other dims in place of one axis. If that held the features, the last of them does."""
    dims, feature_dim = source.dims, source.feature_dim
    if feature_dim == dims[axis]:
        feature_dim = new[-1] if new else None
    return wrap(raw, (*dims[:axis], *new, *dims[axis + 1 :]), source.sparse_dim, feature_dim)


def aligned(value: Any, dims: tuple[Dim, ...]) -> Any:
    """The raw tensor with one axis per dim, ready to broadcast. A number stays as it is."""
    if isinstance(value, Tensor):
        return value.copy_compatible_to_dims_raw(dims)
    return value


def features_last(source: Tensor, dim: Dim) -> tuple[torch.Tensor, tuple[Dim, ...]]:
    """The raw tensor with that dim as its last axis, and the other dims."""
    dims = source.dims
    if dims and dims[-1] is dim and dim not in dims[:-1]:
        return source.raw_tensor, dims[:-1]
    place = source.get_axis_from_description(dim)
    return source.raw_tensor.movedim(place, -1), dims[:place] + dims[place + 1 :]


def with_first(source: Tensor, dims: Sequence[Dim]) -> Tensor:
    """Transposed, so that those of `dims` that it has lead in that order. The other axes keep theirs."""
    leading = places_in([dim for dim in dims if dim in source.dims], source.dims)
    order = [*leading, *(axis for axis in range(len(source.dims)) if axis not in leading)]
    if order == sorted(order):
        return source
    return source.copy_transpose(order)


def padded_size(dim: Dim, *tensors: Tensor) -> int:
    """The axis' size in the first tensor that has it, as a raw tensor may be padded beyond the longest sequence."""
    for tensor in tensors:
        if dim in tensor.dims:
            return tensor.raw_tensor.shape[tensor.dims.index(dim)]  # type: ignore[no-any-return]
    return dim.get_dim_value()


def expanded(source: Tensor, dims: tuple[Dim, ...], *others: Tensor) -> Any:
    """The raw tensor in that order, repeated along the dims that it lacks."""
    raw = source.copy_compatible_to_dims_raw(dims)
    if len(dims) == len(source.dims):
        return raw
    shape = list(raw.shape)
    for axis, dim in enumerate(dims):
        if source.dims.count(dim) < dims.count(dim):
            shape[axis] = padded_size(dim, source, *others)
    return raw.expand(shape)


def valid(source: Tensor, dims: Iterable[Dim]) -> Any:
    """The raw mask that is True where none of `dims` is padding; None if they have none."""
    mask = None
    for axis in source.get_axes_from_description([dim for dim in dims if dim.need_masking()]):
        own = source.get_sequence_mask_broadcast(axis)
        mask = own if mask is None else mask & own
    return mask


def masked(source: Tensor, dims: Iterable[Dim], value: Number) -> Any:
    """The raw tensor with that value in the padding of `dims`."""
    mask = valid(source, dims)
    if mask is None:
        return source.raw_tensor
    return torch.where(mask, source.raw_tensor, _as(value, source.raw_tensor))


def _as(value: Number, raw: Any) -> Number:
    if raw.dtype is torch.bool:
        return bool(value)
    return value


def extreme(raw: Any, *, lowest: bool) -> Number:
    if raw.dtype is torch.bool:
        return not lowest
    info = torch.finfo(raw.dtype) if raw.is_floating_point() else torch.iinfo(raw.dtype)
    if lowest:
        return info.min
    return info.max


def has_own_lengths(source: Tensor, dim: Dim) -> bool:
    """Whether the dim has padding that can be masked in this tensor, which needs all dims that its sizes vary over."""
    return dim.need_masking() and not without(dim.get_size_tensor().dims, source.dims)


def finite_padding(x: Tensor, axis: Dim) -> Tensor:
    """Zeros for NaN and inf in the padding, where they would spoil real frames and gradients.

    Other values stay, as a result's padding follows from them, and layers without a mask go on to read that.
    """
    if not has_own_lengths(x, axis):
        return x
    raw = x.raw_tensor
    return like(x, torch.where(valid(x, (axis,)) | raw.isfinite(), raw, 0), x.dims)


def sizes_on(dim: Dim, raw: Any) -> Tensor:
    """The dim's sizes on the device of that raw tensor."""
    sizes = dim.get_size_tensor()
    return wrap(to_device(sizes.raw_tensor, raw.device), sizes.dims)


def sized_dim(sizes: Any, over: tuple[Dim, ...], name: str, out_dim: Dim | None = None) -> Dim:
    """A dim with these raw sizes. Those of `out_dim`, which may stem from an earlier batch, are replaced."""
    dim = out_dim or Dim(None, name=name)
    if dim.is_dynamic():
        dim.dyn_size_ext = wrap(torch.as_tensor(sizes).to("cpu", torch.int32), over)
    return dim


def symbolic_dim(size: Any, lengths: Tensor | None = None) -> Dim:
    """For tracing: a dim whose padded size is a symbol. Without `lengths` it has no padding, as the batch dim."""
    dim = Dim(lengths, name="traced", kind=Dim.Types.Batch if lengths is None else None)
    dim.capacity = size
    return dim


# The dims that took their sizes from another, with these sizes and the step in which that happened.
_borrowed: weakref.WeakKeyDictionary[Dim, tuple[Tensor, Any]] = weakref.WeakKeyDictionary()


def lacks_sizes(dim: Dim) -> bool:
    """Sizes that were taken over from another dim count for the running step only."""
    if dim.dimension is not None:
        return False
    if dim.dyn_size is None:
        return True
    sizes, step = _borrowed.get(dim, (None, None))
    return sizes is dim.dyn_size_ext and (step is None or step() is not current_run_context())


def adopt(out_dim: Dim | None, computed: Dim) -> Dim:
    """The dim of a result: the caller's, which takes over the computed sizes if it has none."""
    if out_dim is None or out_dim == computed:
        return computed
    if lacks_sizes(out_dim):
        context = current_run_context()
        sizes = out_dim.dyn_size_ext = computed.get_size_tensor().copy()
        _borrowed[out_dim] = (sizes, context and weakref.ref(context))
    elif out_dim.is_static() and computed.is_static() and out_dim.dimension != computed.dimension:
        raise UserError(f"The result has the dim {computed}, so it cannot be given {out_dim}. Make their sizes agree.")
    return out_dim


def choose(what: str, name: Any, choices: dict[str, Any]) -> Any:
    if name not in choices:
        raise UserError(f"There is no {what} {name!r}. Choose from {', '.join(map(repr, choices))}.")
    return choices[name]


def count_valid(dims: Sequence[Dim]) -> int | Tensor:
    """The number of valid positions over `dims`: an int without padding, else a Tensor on the CPU."""
    masks = [dim.get_mask(device="cpu") for dim in dims if dim.need_masking()]
    if not masks:
        return math.prod(dim.get_dim_value() for dim in dims)
    valid = math.prod(masks[1:], start=masks[0])
    counted = [axis for axis, dim in enumerate(valid.dims) if dim in dims]
    repeats = math.prod(dim.get_dim_value() for dim in dims if dim not in valid.dims)
    rest = tuple(dim for dim in valid.dims if dim not in dims)
    return valid.wrap(valid.raw_tensor.sum(tuple(counted)) * repeats, rest)
