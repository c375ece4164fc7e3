"""New tensors, and conversions between devices and dtypes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core_engine_torch import convert_to_tensor
from returnn_core_frontend._context import get_default_device, torch_dtype
from returnn_core_frontend._ops.common import Axes, as_dims, expanded, union, wrap

__all__ = [
    "cast",
    "constant",
    "convert_to_tensor",
    "copy_to_device",
    "full",
    "last_frame_position_of_dim",
    "num_elements_of_shape",
    "ones",
    "ones_like",
    "range_over_dim",
    "sequence_mask",
    "set_sparse_dim",
    "zeros",
    "zeros_like",
]


def full(
    *,
    dims: Sequence[Dim],
    fill_value: Any,
    dtype: str | None = None,
    device: str | None = None,
    sparse_dim: Dim | None = None,
    feature_dim: Dim | None = None,
) -> Tensor:
    """Without `dtype`, that follows the value."""
    if isinstance(fill_value, Tensor):
        filled = expanded(fill_value, tuple(dims)).to(device or get_default_device(), dtype and torch_dtype(dtype))
        return wrap(filled, tuple(dims), sparse_dim, feature_dim)
    if isinstance(fill_value, np.generic | np.ndarray | torch.Tensor):
        return full(
            dims=dims,
            fill_value=convert_to_tensor(fill_value, dims=()),
            dtype=dtype,
            device=device,
            sparse_dim=sparse_dim,
            feature_dim=feature_dim,
        )
    wanted = dtype or ("int32" if type(fill_value) is int else None)
    shape = [dim.get_dim_value() for dim in dims]
    raw = torch.full(
        shape, fill_value, dtype=torch_dtype(wanted) if wanted else None, device=device or get_default_device()
    )
    return wrap(raw, tuple(dims), sparse_dim, feature_dim)


def constant(fill_value: Any, *, dims: Sequence[Dim], **options: Any) -> Tensor:
    return full(dims=dims, fill_value=fill_value, **options)


def zeros(dims: Sequence[Dim], **options: Any) -> Tensor:
    return full(dims=dims, fill_value=0 if options.get("sparse_dim") else 0.0, **options)


def ones(dims: Sequence[Dim], **options: Any) -> Tensor:
    return full(dims=dims, fill_value=1 if options.get("sparse_dim") else 1.0, **options)


def zeros_like(other: Tensor) -> Tensor:
    return wrap(torch.zeros_like(other.raw_tensor), other.dims, other.sparse_dim, other.feature_dim)


def ones_like(other: Tensor) -> Tensor:
    return wrap(torch.ones_like(other.raw_tensor), other.dims, other.sparse_dim, other.feature_dim)


def range_over_dim(dim: Dim, *, dtype: str | None = None, device: str | None = None) -> Tensor:
    raw = torch.arange(dim.get_dim_value(), dtype=torch_dtype(dtype or "int32"), device=device or get_default_device())
    return wrap(raw, (dim,), None if raw.is_floating_point() else dim)


def sequence_mask(dims: Axes, *, device: Any = None) -> Tensor:
    """True where all the dims are valid."""
    listed, device = as_dims(dims), device or get_default_device()
    masks = [dim.get_mask(device=device) for dim in listed if dim.need_masking()]
    if not masks:
        return full(dims=listed, fill_value=True, device=device)
    mask = masks[0]
    for other in masks[1:]:
        mask = mask & other
    return mask


def num_elements_of_shape(dims: Axes, *, use_mask: bool = True, device: str | None = None) -> int | Tensor:
    """The number of valid positions, per position of the other dims that their sizes depend on."""
    listed = as_dims(dims)
    if not use_mask or not any(dim.need_masking() for dim in listed):
        return int(np.prod([dim.get_dim_value() for dim in listed]))
    mask = sequence_mask(listed, device=device or "cpu")
    order = union(listed, mask.dims)
    return wrap(expanded(mask, order).sum(list(range(len(listed)))), order[len(listed) :])


def last_frame_position_of_dim(dim: Dim, *, device: str | None = None) -> Tensor:
    sizes = dim.get_size_tensor(device=device or get_default_device())
    return wrap((sizes.raw_tensor - 1).clip(0), sizes.dims, dim)


def copy_to_device(x: Tensor, device: str | None = None) -> Tensor:
    device = device or get_default_device()
    if device is None or x.dtype == "string":
        return x
    return wrap(torch.as_tensor(x.raw_tensor, device=device), x.dims, x.sparse_dim, x.feature_dim)


def cast(tensor: Tensor, dtype: str) -> Tensor:
    raw = torch.as_tensor(tensor.raw_tensor).to(torch_dtype(dtype))
    return wrap(raw, tensor.dims, tensor.sparse_dim if "int" in str(dtype) else None, tensor.feature_dim)


def set_sparse_dim(source: Tensor, sparse_dim: Dim | None) -> Tensor:
    return wrap(source.raw_tensor, source.dims, sparse_dim, source.feature_dim)


def feature_axis(source: Tensor, axis: Dim | None, caller: str) -> Dim:
    """`axis`, which defaults to the feature dim."""
    axis = axis or source.feature_dim
    if axis is None:
        raise UserError(f"{caller} needs to know the feature dim of {source}. Set its feature_dim.")
    return axis
