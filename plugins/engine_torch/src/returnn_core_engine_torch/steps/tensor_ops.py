"""The two operations on `Tensor` that plain PyTorch steps need."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import current_run_context


def dtype_name(raw: Any) -> str:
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
    if wanted is None and (isinstance(value, float) or not isinstance(value, np.ndarray | np.generic)):
        wanted = {"i": torch.int32, "f": torch.get_default_dtype()}.get(array.dtype.kind)
    if keep_scalar_on_cpu and array.ndim == 0:
        device = "cpu"
    return torch.tensor(array.copy(), dtype=wanted, device=device or getattr(current_run_context(), "device", None))


def reduce_sum(source: Tensor, *, axis: Dim | Sequence[Dim], use_mask: bool = True) -> Tensor:
    """The sum over one dim or several, leaving out padding."""
    summed = [axis] if isinstance(axis, Dim) else list(axis)
    if unknown := [dim for dim in summed if dim not in source.dims]:
        raise UserError(f"reduce_sum cannot sum {source} over {unknown}. Name dims that the tensor has.")
    raw = without_padding(torch.as_tensor(source.raw_tensor), valid_mask(source, summed) if use_mask else None)
    if summed:
        raw = raw.sum([source.dims.index(dim) for dim in summed])
    kept = [dim for dim in source.dims if dim not in summed]
    feature_dim = source.feature_dim if source.feature_dim in kept else None
    return Tensor("sum", kept, dtype_name(raw), feature_dim=feature_dim, raw_tensor=raw)


def valid_mask(tensor: Tensor, dims: Iterable[Dim]) -> torch.Tensor | None:
    """True where none of `dims` is padding, broadcastable to the raw tensor. None if they have no padding."""
    mask = None
    for dim in dims:
        if not dim.need_masking():
            continue
        sizes = dim.dyn_size_ext
        if sizes is None or sizes.raw_tensor is None:
            raise UserError(f"{dim} of {tensor.name!r} has no lengths in this batch. Set its dyn_size_ext.")
        if foreign := [other for other in sizes.dims if other not in tensor.dims]:
            raise UserError(f"The lengths of {dim} vary over {foreign}. Give {tensor} those dims too.")
        padded_length = tensor.raw_tensor.shape[tensor.dims.index(dim)]
        valid = torch.as_tensor(dim.get_mask(length=padded_length).copy_compatible_to_dims_raw(tensor.dims))
        mask = valid if mask is None else mask & valid.to(mask.device)
    return mask


def without_padding(raw: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    """Zeros in place of the padding, even where that holds NaN."""
    return raw if mask is None else torch.where(mask.to(raw.device, non_blocking=mask.is_cpu), raw, 0)
