"""The two operations on `Tensor` that plain PyTorch steps need."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import current_run_context

__all__ = ["convert_to_tensor", "dtype_name", "new_tensors", "reduce_sum"]


class _NewTensors(threading.local):
    """What `rf.select_backend` chose. It holds per thread, so that a data callback cannot change the step's."""

    are_numpy = False


new_tensors = _NewTensors()


def dtype_name(raw: Any) -> str:
    """The name that a `Tensor` has for the dtype of this array."""
    if isinstance(raw, np.ndarray):
        return "string" if raw.dtype.kind in "OSUT" else str(raw.dtype.name)
    return str(raw.dtype).removeprefix("torch.")


def convert_to_tensor(
    value: Any,
    *,
    dims: Sequence[Dim] | None = None,
    dtype: str | None = None,
    sparse_dim: Dim | None = None,
    feature_dim: Dim | None = None,
    shape: Sequence[Dim] | None = None,
    device: str | None = None,
    keep_scalar_on_cpu: bool = False,
    name: str | None = None,
) -> Tensor:
    """Wraps a number, an array or a torch tensor, keeping autograd. Without `dims`, each axis gets a new static dim.

    Numbers and arrays go to `device`, by default that of the running step. A torch tensor moves only if it is given.
    """
    if isinstance(value, Tensor):
        if dtype is None and device is None:
            return value
        raw = _raw_tensor(value.raw_tensor, dtype, device, keep_scalar_on_cpu)
        return Tensor.wrap(raw, value.dims, value.sparse_dim, value.feature_dim)
    name = name or "tensor"
    raw = _raw_tensor(value, dtype, device, keep_scalar_on_cpu)
    dims = shape if dims is None else dims
    if dims is None:
        dims = [Dim(int(size), name=f"{name}:{axis}") for axis, size in enumerate(raw.shape)]
        if feature_dim is not None and dims:
            dims[-1] = feature_dim
    sizes = tuple(raw.shape)
    if len(dims) != len(sizes) or any(dim.dimension not in (None, n) for dim, n in zip(dims, sizes, strict=True)):
        raise UserError(f"{name!r} has the shape {sizes}, which does not fit the dims {list(dims)}. Make them agree.")
    return Tensor(name, dims, dtype_name(raw), sparse_dim=sparse_dim, feature_dim=feature_dim, raw_tensor=raw)


def _raw_tensor(value: Any, dtype: str | None, device: str | None, keep_scalar_on_cpu: bool) -> Any:
    wanted = None if dtype in (None, "string") else getattr(torch, str(dtype))
    if isinstance(value, torch.Tensor):
        return value if wanted is None and device is None else value.to(device=device, dtype=wanted)
    array = np.asarray(value)
    if dtype_name(array) == "string":
        return array  # torch has no strings.
    if wanted is None and isinstance(value, float):
        wanted = torch.get_default_dtype()
    elif wanted is None and array.dtype.kind == "i" and not isinstance(value, np.ndarray | np.generic):
        wanted = torch.int32
    tensor = torch.tensor(array.copy(), dtype=wanted)
    if new_tensors.are_numpy and device is None:
        return tensor.numpy()
    if keep_scalar_on_cpu and array.ndim == 0:
        return tensor
    device = device or getattr(current_run_context(), "default_device", None)
    return tensor.to(device, non_blocking=str(device).startswith("cuda"))


def reduce_sum(source: Tensor, *, axis: Dim | Sequence[Dim], use_mask: bool = True) -> Tensor:
    """The sum over one dim or several, leaving out padding."""
    summed = [axis] if isinstance(axis, Dim) else list(axis)
    if unknown := [dim for dim in summed if dim not in source.dims]:
        raise UserError(f"reduce_sum cannot sum {source} over {unknown}. Name dims that the tensor has.")
    raw = without_padding(torch.as_tensor(source.raw_tensor), valid_mask(source, summed) if use_mask else None)
    if summed:
        raw = raw.sum(source.get_axes_from_description(summed))
    kept = source.remaining_dims(summed)
    feature_dim = source.feature_dim if source.feature_dim in kept else None
    return Tensor("sum", kept, dtype_name(raw), feature_dim=feature_dim, raw_tensor=raw)


def valid_mask(tensor: Tensor, dims: Iterable[Dim]) -> torch.Tensor | None:
    """True where none of `dims` is padding, broadcastable to the raw tensor. None if they have no padding."""
    mask = None
    for axis in tensor.get_axes_from_description([dim for dim in dims if dim.need_masking()]):
        dim = tensor.dims[axis]
        sizes = dim.dyn_size_ext
        if sizes is None or sizes.raw_tensor is None:
            raise UserError(f"{dim} of {tensor.name!r} has no lengths in this batch. Set its dyn_size_ext.")
        if foreign := [other for other in sizes.dims if other not in tensor.dims]:
            raise UserError(f"The lengths of {dim} vary over {foreign}. Give {tensor} those dims too.")
        # Where the sizes are, which is usually the CPU, so that counting it waits for no device.
        own = dim.get_mask(length=tensor.raw_tensor.shape[axis], device=sizes.device)
        valid = own.copy_compatible_to_dims_raw(tensor.dims)
        mask = valid if mask is None else mask & valid.to(mask.device)
    return mask


def without_padding(raw: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    """Zeros in place of the padding, even where that holds NaN."""
    return raw if mask is None else torch.where(mask.to(raw.device, non_blocking=mask.is_cpu), raw, 0)
