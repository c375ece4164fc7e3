"""New tensors, and conversions between devices and dtypes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import to_device
from returnn_core_engine_torch import convert_to_tensor
from returnn_core_engine_torch.steps.tensor_ops import new_tensors
from returnn_core_frontend._context import get_default_device, torch_dtype
from returnn_core_frontend._ops.common import Axes, adopt, as_dims, as_number, count_valid, expanded, like, wrap
from returnn_core_frontend._ops.packed import has_rows

__all__ = [
    "cast",
    "constant",
    "convert_to_tensor",
    "copy",
    "copy_to_device",
    "fill",
    "full",
    "last_frame_position_of_dim",
    "num_elements_of_shape",
    "ones",
    "ones_like",
    "range_over_dim",
    "range_over_dim_strided",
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
    """A tensor with one value everywhere. Without `dtype`, that follows the value."""
    if isinstance(fill_value, np.generic | np.ndarray | torch.Tensor):
        fill_value = convert_to_tensor(torch.as_tensor(fill_value), dims=())
    if dtype is None and type(fill_value) is int:
        dtype = "int32"
    wanted = torch_dtype(dtype) if dtype else None
    if isinstance(fill_value, Tensor):
        value = to_device(fill_value.raw_tensor, device or get_default_device()).to(wanted)
        raw = expanded(wrap(value, fill_value.dims), tuple(dims))
    else:
        shape = [dim.get_dim_value() for dim in dims]
        raw = torch.full(shape, fill_value, dtype=wanted, device=device or get_default_device())
    return wrap(in_selected_backend(raw, device), tuple(dims), sparse_dim, feature_dim)


fill = full


def in_selected_backend(raw: Any, device: str | None) -> Any:
    """A tensor that was asked for on a device stays a torch tensor."""
    if new_tensors.are_numpy and device is None:
        return raw.numpy(force=True)
    return raw


def constant(fill_value: Any, *, dims: Sequence[Dim], **options: Any) -> Tensor:
    """`full`, with the value first."""
    return full(dims=dims, fill_value=fill_value, **options)


def zeros(dims: Sequence[Dim], **options: Any) -> Tensor:
    """A tensor of zeros. `options` are those of `full`."""
    return full(dims=dims, fill_value=0 if options.get("sparse_dim") else 0.0, **options)


def ones(dims: Sequence[Dim], **options: Any) -> Tensor:
    """A tensor of ones. `options` are those of `full`."""
    return full(dims=dims, fill_value=1 if options.get("sparse_dim") else 1.0, **options)


def zeros_like(other: Tensor) -> Tensor:
    """Zeros with the dims, dtype and device of `other`."""
    return wrap(torch.zeros_like(other.raw_tensor), other.dims, other.sparse_dim, other.feature_dim)


def ones_like(other: Tensor) -> Tensor:
    """Ones with the dims, dtype and device of `other`."""
    return wrap(torch.ones_like(other.raw_tensor), other.dims, other.sparse_dim, other.feature_dim)


def range_over_dim(dim: Dim, *, dtype: str | None = None, device: str | None = None) -> Tensor:
    """0, 1, 2, ... along the dim, which is also the sparse dim of an int result."""
    raw = torch.arange(dim.get_dim_value(), dtype=torch_dtype(dtype or "int32"), device=device or get_default_device())
    return wrap(in_selected_backend(raw, device), (dim,), None if raw.is_floating_point() else dim)


def range_over_dim_strided(
    dim: Dim, *, stride: int | Tensor, out_dim: Dim | None = None, dtype: str | None = None, device: str | None = None
) -> tuple[Tensor, Dim]:
    """0, stride, 2 * stride, ... below the size of `dim`, and the dim of these. Each sequence may have its stride."""
    if isinstance(stride, Tensor) and stride.dims:
        out_dim = adopt(out_dim, dim.ceildiv_right(Dim(copy_to_device(stride, "cpu"))))
        positions = range_over_dim(out_dim, dtype=dtype, device=device)
        return positions * cast(copy_to_device(stride, positions.device), positions.dtype), out_dim
    step = as_number(stride, "stride")
    out_dim = adopt(out_dim, dim.ceildiv_right(step))
    return range_over_dim(out_dim, dtype=dtype, device=device) * step, out_dim


def sequence_mask(dims: Axes, *, device: Any = None) -> Tensor:
    """True where all the dims are valid."""
    listed, device = as_dims(dims), device or get_default_device()
    masks = [dim.get_mask(dim_order=listed, device=device) for dim in listed if dim.need_masking()]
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
    return convert_to_tensor(count_valid(listed), device=device)


def last_frame_position_of_dim(dim: Dim, *, device: str | None = None) -> Tensor:
    """The length minus one, and at least 0, as an index into the dim."""
    sizes = dim.get_size_tensor(device=device or get_default_device())
    return wrap((sizes.raw_tensor - 1).clip(0), sizes.dims, dim)


def copy_to_device(x: Tensor, device: str | None = None) -> Tensor:
    """The tensor on that device, by default that of the step."""
    device = device or get_default_device()
    if device is None or x.dtype == "string":
        return x
    return wrap(to_device(x.raw_tensor, device), x.dims, x.sparse_dim, x.feature_dim)


def copy(tensor: Tensor) -> Tensor:
    """The same values in storage of their own."""
    raw = tensor.raw_tensor
    return like(tensor, raw.clone() if torch.is_tensor(raw) else raw.copy(), tensor.dims)


def cast(tensor: Tensor, dtype: str) -> Tensor:
    """The same values in another dtype. Only ints keep their sparse dim."""
    if has_rows(tensor):
        return tensor.map(lambda rows: cast(rows, dtype))
    raw = torch.as_tensor(tensor.raw_tensor).to(torch_dtype(dtype))
    return wrap(raw, tensor.dims, tensor.sparse_dim if "int" in str(dtype) else None, tensor.feature_dim)


def set_sparse_dim(source: Tensor, sparse_dim: Dim | None) -> Tensor:
    """The same values as labels of these classes, or as plain numbers for None."""
    return wrap(source.raw_tensor, source.dims, sparse_dim, source.feature_dim)


def feature_axis(source: Tensor, axis: Dim | None, caller: str) -> Dim:
    """`axis`, which defaults to the feature dim."""
    axis = axis or source.feature_dim
    if axis is None:
        raise UserError(f"{caller} needs to know the feature dim of {source}. Set its feature_dim.")
    return axis
