"""What the operations share: lining up raw tensors by their dims, masks, and giving sizes to new dims."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import current_run_context

Axes = Dim | Sequence[Dim]
Number = int | float | bool
wrap = Tensor.wrap


def as_dims(axes: Axes) -> tuple[Dim, ...]:
    return (axes,) if isinstance(axes, Dim) else tuple(axes)


def as_dim(size: Dim | int, name: str) -> Dim:
    return size if isinstance(size, Dim) else Dim(size, name=name)


def as_number(value: Any, name: str) -> Any:
    if isinstance(value, Tensor) and value.dims:
        raise UserError(f"{name} is {value}. Use a number, or a Tensor without dims.")
    return value.raw_tensor.item() if isinstance(value, Tensor) else value


def union(*groups: Iterable[Dim]) -> tuple[Dim, ...]:
    return tuple(dict.fromkeys(dim for group in groups for dim in group))


def without(dims: Iterable[Dim], removed: Sequence[Dim]) -> tuple[Dim, ...]:
    return tuple([dim for dim in dims if dim not in removed])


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
    return value.copy_compatible_to_dims_raw(dims) if isinstance(value, Tensor) else value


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
    return raw.expand([-1 if dim in source.dims else padded_size(dim, *others) for dim in dims])


def valid(source: Tensor, dims: Iterable[Dim]) -> Any:
    """The raw mask that is True where none of `dims` is padding; None if they have none."""
    mask = None
    for dim in dims:
        if dim.dimension is None and dim.need_masking():
            own = source.get_sequence_mask_broadcast(dim)
            mask = own if mask is None else mask & own
    return mask


def masked(source: Tensor, dims: Iterable[Dim], value: Number) -> Any:
    """The raw tensor with that value in the padding of `dims`."""
    mask = valid(source, dims)
    return source.raw_tensor if mask is None else torch.where(mask, source.raw_tensor, _as(value, source.raw_tensor))


def _as(value: Number, raw: Any) -> Number:
    return bool(value) if raw.dtype is torch.bool else value


def extreme(raw: Any, *, lowest: bool) -> Number:
    if raw.dtype is torch.bool:
        return not lowest
    info = torch.finfo(raw.dtype) if raw.is_floating_point() else torch.iinfo(raw.dtype)
    return info.min if lowest else info.max


def sizes_on(dim: Dim, raw: Any) -> Tensor:
    """The dim's sizes on the device of that raw tensor."""
    sizes = dim.get_size_tensor()
    return wrap(torch.as_tensor(sizes.raw_tensor, device=raw.device), sizes.dims)


def sized_dim(sizes: Any, over: tuple[Dim, ...], name: str, out_dim: Dim | None = None) -> Dim:
    """A dim with these raw sizes. Those of `out_dim`, which may stem from an earlier batch, are replaced."""
    dim = out_dim or Dim(None, name=name)
    if dim.is_dynamic():
        dim.dyn_size_ext = wrap(torch.as_tensor(sizes).to("cpu", torch.int32), over)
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
