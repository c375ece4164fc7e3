"""Sinusoidal and rotary encodings of positions."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F

from returnn_core import Dim, Tensor, single_step_dim
from returnn_core.kit import to_device
from returnn_core_frontend._context import get_default_device, torch_dtype
from returnn_core_frontend._ops.common import aligned, like, sized_dim, symbolic_dim, union, wrap

__all__ = ["relative_positional_encoding", "sinusoidal_positional_encoding"]


def _encode(positions: Any, size: int, base: float, divisor: float) -> Any:
    """All sines, then all cosines, at the frequencies base^(-i / divisor)."""
    exponents = torch.arange(size // 2, dtype=torch.float32, device=positions.device)
    angles = positions[..., None] * torch.exp(exponents * (-math.log(base) / (divisor or 1)))
    return F.pad(torch.cat([angles.sin(), angles.cos()], -1), (0, size % 2))


@functools.lru_cache(maxsize=16)
def _table(reach: int, size: int, base: float, divisor: float, device: Any) -> Any:
    with torch.inference_mode(False):  # It may serve a training step later.
        return _encode(torch.arange(-reach, reach, device=device), size, base, divisor)


def encode_span(first: Any, dims: tuple[Dim, ...], feat_dim: Dim, base: float, divisor: float, device: Any) -> Tensor:
    """Encodes first, first + 1, ... along `dims`, which holds one dim or none. `first` may differ per sequence."""
    length = dims[0].get_dim_value() if dims else 1
    size = feat_dim.get_dim_value()
    if isinstance(first, Tensor) and (first.dims or first.raw_tensor.is_floating_point()):
        positions = wrap(to_device(first.raw_tensor, device), first.dims)
        if dims:
            positions = wrap(torch.arange(length, device=device), dims) + positions
        return wrap(_encode(positions.raw_tensor, size, base, divisor), (*positions.dims, feat_dim), None, feat_dim)
    if dims and not isinstance(length, int):  # A graph is being traced, and would freeze the table's size.
        raw = _encode(torch.arange(length, device=device) + aligned(first, ()), size, base, divisor)
        return wrap(raw, (*dims, feat_dim), None, feat_dim)
    start = int(aligned(first, ()))
    reach = max(64, 1 << (abs(start) + length).bit_length())
    table = _table(reach, size, base, divisor, device)
    raw = table[reach + start : reach + start + length] if dims else table[reach + start]
    return wrap(raw, (*dims, feat_dim), None, feat_dim)


def frame_dims(spatial_dim: Dim) -> tuple[Dim, ...]:
    if spatial_dim is single_step_dim:
        return ()
    return (spatial_dim,)


def _in_dtype(encoding: Tensor, dtype: str | None) -> Tensor:
    """Always a copy, so that nobody can write to the table."""
    encoding.raw_tensor = encoding.raw_tensor.to(torch_dtype(dtype or torch.get_default_dtype()), copy=True)
    return encoding


def sinusoidal_positional_encoding(
    *,
    spatial_dim: Dim,
    feat_dim: Dim,
    offset: int | Tensor | None = None,
    base: float = 1e4,
    dtype: str | None = None,
    device: str | None = None,
) -> Tensor:
    """All sines and then all cosines of the positions along `spatial_dim`, which start at `offset`."""
    if offset is None:
        offset = 0
    divisor = feat_dim.get_dim_value() // 2 - 1
    encoding = encode_span(offset, frame_dims(spatial_dim), feat_dim, base, divisor, device or get_default_device())
    return _in_dtype(encoding, dtype)


def relative_span(query_spatial_dim: Dim, key_value_spatial_dim: Dim, query_offset: Any) -> tuple[int, Dim]:
    """The lowest key position minus query position, and a dim over all such differences."""
    keys = key_value_spatial_dim.get_dim_value()
    if query_spatial_dim is single_step_dim:  # The query is the last of the keys.
        return 1 - keys, key_value_spatial_dim
    queries = query_spatial_dim.get_dim_value()
    first = 1 - queries
    if query_offset is not None:
        first -= int(aligned(query_offset, ()))
    count = max(queries + keys - 1, 0)
    if query_spatial_dim.is_static() and key_value_spatial_dim.is_static():
        return first, Dim(count, name="relative")
    if isinstance(count, torch.SymInt):
        return first, symbolic_dim(count)
    return first, sized_dim(count, (), "relative")


def relative_positional_encoding(
    *,
    query_spatial_dim: Dim,
    key_value_spatial_dim: Dim,
    feat_dim: Dim,
    query_offset: int | Tensor = 0,
    dtype: str | None = None,
    device: str | None = None,
) -> tuple[Tensor, Dim]:
    """Encodes key position minus query position, in ascending order."""
    first, dim = relative_span(query_spatial_dim, key_value_spatial_dim, query_offset)
    encoding = encode_span(first, (dim,), feat_dim, 1e4, feat_dim.get_dim_value() / 2, device or get_default_device())
    return _in_dtype(encoding, dtype), dim


def apply_rope(x: Tensor, pos_enc: Tensor, feat_dim: Dim) -> Tensor:
    """Turns each pair of adjacent features. `pos_enc` has the sines of the angles first, and then the cosines."""
    dims = (*union(x.remaining_dims(feat_dim), pos_enc.remaining_dims(feat_dim)), feat_dim)
    raw = aligned(x, dims)
    sin, cos = aligned(pos_enc, dims).chunk(2, -1)
    even, odd = raw[..., 0::2], raw[..., 1::2]
    return like(x, torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2).to(raw.dtype), dims)


def rotate(x: Tensor, spatial_dim: Dim, first: Any) -> Tensor:
    """Turns the features, which are the last axis, by angles that grow with the position."""
    features = x.dims[-1]
    turns = encode_span(first, frame_dims(spatial_dim), features, 1e4, features.get_dim_value() / 2, x.device)
    return apply_rope(x, turns, features)
