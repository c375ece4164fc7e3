"""Tensors that store their real frames only, so that frame-wise operations do no work on padding.

An operation that knows them runs on the rows. Any other reads `raw_tensor`, which turns the tensor into a padded one.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import torch

from returnn_core import Dim, Tensor, UserError, get_global_config
from returnn_core.kit import is_same_order, to_device
from returnn_core_frontend._context import is_tracing
from returnn_core_frontend._ops.common import (
    aligned,
    count_valid,
    has_own_lengths,
    padded_size,
    sized_dim,
    union,
    without,
    wrap,
)

__all__ = ["is_packed", "pack"]

_LONG = 48  # From this mean length on, a call for each sequence costs a CPU less than attending to padding.


class _Layout:
    """Where the real frames lie among the padded positions of `dims`, which count row-major."""

    def __init__(self, dims: tuple[Dim, ...], shape: list[int], masks: list[Tensor], device: Any) -> None:
        self.dims = dims
        self.shape = shape
        self.masks = masks
        self.device = device
        is_real = aligned(functools.reduce(operator.and_, masks), dims).expand(shape).flatten()
        self.size = len(is_real)
        self.positions = to_device(is_real.nonzero()[:, 0], device)  # Found on the CPU, so nobody waits.
        self.dim = sized_dim(len(self.positions), (), "frames")

    def is_for(self, dims: tuple[Dim, ...], shape: list[int], masks: list[Tensor], device: Any) -> bool:
        if not is_same_order(dims, self.dims) or (shape, device) != (self.shape, self.device):
            return False
        # A dim keeps its mask for as long as its sizes stay.
        return [id(mask.raw_tensor) for mask in masks] == [id(mask.raw_tensor) for mask in self.masks]

    def pack(self, source: Tensor) -> Packed:
        features = source.remaining_dims(self.dims)
        raw = source.copy_compatible_to_dims_raw((*self.dims, *features)).flatten(0, len(self.dims) - 1)
        rows = wrap(raw.index_select(0, self.positions), (self.dim, *features), source.sparse_dim, source.feature_dim)
        return Packed(rows, self, source.dims)


_recent_layouts: collections.deque[_Layout] = collections.deque(maxlen=8)  # All layers of a step share a few.


def _layout(source: Tensor, dims: tuple[Dim, ...]) -> _Layout | None:
    """None if these dims have no padding that could be left out."""
    padded = [dim for dim in dims if dim.dyn_size is not None and has_own_lengths(source, dim)]
    if not padded or len(set(source.dims)) < len(source.dims) or not torch.is_tensor(source.raw_tensor):
        return None
    if without(union(*(dim.get_size_tensor().dims for dim in padded)), dims):
        return None
    masks = [dim.get_mask(device="cpu", length=padded_size(dim, source)) for dim in padded]
    description = dims, [padded_size(dim, source) for dim in dims], masks, source.raw_tensor.device
    layout = next((known for known in list(_recent_layouts) if known.is_for(*description)), None)
    if layout is None:
        layout = _Layout(*description)
        _recent_layouts.appendleft(layout)
    if len(layout.positions) < layout.size:
        return layout
    return None


def _operator(name: str) -> Callable[[Packed, Any], Any]:
    padded = getattr(Tensor, name)

    def method(self: Packed, other: Any) -> Any:
        rows = self._as_rows(other)
        if rows is None:
            return padded(self, other)
        is_reflected = name.startswith("__r") and len(getattr(other, "dims", ())) == len(self.dims)
        return self._like(padded(self._rows(), rows), other.dims if is_reflected else self.dims)

    return method


class Packed(Tensor):
    """Has the dims of the padded tensor. Its storage has one row for each real frame."""

    def __init__(self, rows: Tensor, layout: _Layout, dims: tuple[Dim, ...]) -> None:
        self.dims = dims
        self.sparse_dim = rows.sparse_dim
        self.feature_dim = rows.feature_dim
        self._dtype = rows.raw_tensor.dtype
        self._raw_rows = rows.raw_tensor
        self._features = rows.dims[1:]
        self._layout = layout

    @property
    def raw_tensor(self) -> Any:
        """From here on the tensor is padded, with zeros. So nothing is lost if the caller writes to the result."""
        layout, rows = self._layout, self._raw_rows
        with torch.set_grad_enabled(rows.requires_grad):  # It may be read just for a log, under no_grad.
            raw = rows.new_zeros(layout.size, *rows.shape[1:]).index_copy_(0, layout.positions, rows)
            raw = aligned(wrap(raw.unflatten(0, layout.shape), layout.dims + self._features), self.dims)
        self.raw_tensor = raw
        return raw

    @raw_tensor.setter
    def raw_tensor(self, raw: Any) -> None:
        del self._raw_rows, self._features, self._layout
        self.__class__ = Tensor  # type: ignore[assignment]
        self.raw_tensor = raw

    @property  # type: ignore[misc]
    def dtype(self) -> str:
        return self._rows().dtype

    @property
    def device(self) -> str | None:
        return self._rows().device

    def map(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Applies a function that treats each frame by itself."""
        return self._like(function(self._rows()), self.dims)

    def map_parts(self, function: Callable[[Tensor], Sequence[Tensor]]) -> tuple[Tensor, ...]:
        return tuple(self._like(part, self.dims) for part in function(self._rows()))

    def _rows(self) -> Tensor:
        feature_dim = self.feature_dim if self.feature_dim in self._features else None
        return wrap(self._raw_rows, (self._layout.dim, *self._features), self.sparse_dim, feature_dim)

    def _like(self, rows: Tensor, order: tuple[Dim, ...]) -> Packed:
        layout = self._layout
        if rows.dims[0] is not layout.dim:
            rows = rows.copy_transpose([layout.dim, *rows.remaining_dims(layout.dim)])
        dims = layout.dims + rows.dims[1:]
        if set(order) == set(dims) and len(order) == len(dims):
            dims = order
        return Packed(rows, layout, dims)

    def _as_rows(self, other: Any) -> Any:
        """An operand as it fits the rows, or None if it varies along only some of the packed dims."""
        layout = self._layout
        if isinstance(other, Packed):
            if other._layout is layout:
                return other._rows()
            return None
        if not isinstance(other, Tensor) or not any(dim in other.dims for dim in layout.dims):
            return other
        if _layout_of(other, layout.dims) is layout:
            return layout.pack(other)._rows()
        return None

    __add__, __radd__ = _operator("__add__"), _operator("__radd__")
    __sub__, __rsub__ = _operator("__sub__"), _operator("__rsub__")
    __mul__, __rmul__ = _operator("__mul__"), _operator("__rmul__")
    __truediv__, __rtruediv__ = _operator("__truediv__"), _operator("__rtruediv__")


def _layout_of(source: Tensor, dims: tuple[Dim, ...]) -> _Layout | None:
    if without(dims, source.dims):
        return None
    return _layout(source, dims)


def has_rows(source: Tensor, *axes: Dim) -> TypeGuard[Packed]:
    """Whether an operation along these axes can run on the rows."""
    return type(source) is Packed and all(axis in source._features for axis in axes)


def per_sequence(function: Callable[..., Tensor], axis: Dim, *tensors: Tensor) -> Tensor:
    """`function(axis, *tensors)`, whose result has `axis` too. Where that is faster, each sequence gets a call."""
    packed = [x for x in tensors if has_rows(x)]
    if len(packed) < len(tensors) or any(x._layout is not packed[0]._layout for x in packed):
        return function(axis, *tensors)
    layout, sizes = packed[0]._layout, axis.get_size_tensor()
    is_plain_batch = len(layout.masks) == len(sizes.dims) == 1 and layout.dims == (*sizes.dims, axis)
    if not is_plain_batch or layout.device.type != "cpu" or len(layout.positions) < _LONG * layout.shape[0]:
        return function(axis, *tensors)
    lengths, results = sizes.raw_tensor.tolist(), []
    for pieces in zip(*(x._raw_rows.split(lengths) for x in packed), strict=True):
        own = Dim(len(pieces[0]), name=axis.name)
        result = function(own, *(wrap(raw, (own, *x._features)) for raw, x in zip(pieces, packed, strict=True)))
        features = result.remaining_dims(own)
        results.append(result.copy_compatible_to_dims_raw((own, *features)))
    order = (*sizes.dims, *(axis if dim is own else dim for dim in result.dims))
    return packed[0]._like(wrap(torch.cat(results), (layout.dim, *features), None, result.feature_dim), order)


def is_packing_asked() -> bool:
    """The key `packed_tensors`. RETURNN's configs may give it a dict of layout options, even an empty one."""
    config = get_global_config(raise_exception=False)
    if config is None or not config.has("packed_tensors"):
        return False
    return config.is_true("packed_tensors") or config.typed_value("packed_tensors") == {}


def packed_if_asked(source: Tensor, features: Dim) -> Tensor:
    """With the key `packed_tensors`, the tensor packed over all its other dims."""
    if not is_packing_asked() or type(source) is Packed or is_tracing():
        return source
    layout = _layout(source, tuple(source.remaining_dims(features)))
    if layout is None:
        return source
    return layout.pack(source)


def pack(
    source: Tensor,
    *,
    dims: Sequence[Dim] | None = None,
    out_dim: Dim | None = None,
    gap: int = 0,
    align: int = 1,
    total_bound: int | None = None,
) -> Tensor:
    """The same dims and valid values, stored without the padding of `dims`, which then reads as zero.

    `dims` defaults to the dynamic dims and those that their sizes vary over. `out_dim` gets the number of frames.
    `gap`, `align` and `total_bound` describe RETURNN's storage, and change no result.
    """
    if dims is None:
        dynamic = [dim for dim in source.dims if dim.need_masking()]
        wanted = union(dynamic, *(dim.get_size_tensor().dims for dim in dynamic))
        dims = [dim for dim in source.dims if dim in wanted]
    if without(dims, source.dims):
        raise UserError(f"pack cannot pack {source} over {list(dims)}. Name dims that the tensor has.")
    layout = _layout(source, tuple(dims))
    if out_dim is not None:
        sized_dim(aligned(count_valid(dims), ()), (), "frames", out_dim)
    if layout is None:
        return source
    return layout.pack(source)


def is_packed(source: Tensor) -> bool:
    """Whether the tensor is stored without padding. Reading its `raw_tensor` ends that."""
    return type(source) is Packed
