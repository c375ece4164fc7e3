"""The backend classes. `rf` has no backends here, so these hold only the methods that users call on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from returnn_core import Dim, Tensor

RawTensorTypes = int | float | complex | np.number | np.ndarray | bool | str


class Backend:
    """What has a raw tensor of some library is served by the subclass for that library."""

    name: str | None = None
    is_tensorflow = False

    @staticmethod
    def get_new_dim_raw(raw_tensor: Any, axis: int, *, name: str) -> Dim:
        """A new static dim with the size of that axis."""
        return Dim(int(raw_tensor.shape[axis]), name=name)


class TorchBackend(Backend):
    name = "torch"

    @staticmethod
    def convert_to_tensor(
        value: Any,
        *,
        dims: Sequence[Dim],
        dtype: str,
        sparse_dim: Dim | None = None,
        feature_dim: Dim | None = None,
        device: str | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The same as `rf.convert_to_tensor`."""
        from returnn_core_engine_torch import convert_to_tensor

        return convert_to_tensor(
            value, dims=dims, dtype=dtype, sparse_dim=sparse_dim, feature_dim=feature_dim, device=device, name=name
        )

    @staticmethod
    def set_parameter_initial_value(param: Tensor, value: Any) -> None:
        """Copies a Tensor, an array, a torch tensor or a number into the parameter."""
        import torch

        if isinstance(value, Tensor):
            value = value.copy_compatible_to_dims_raw(param.dims)
        with torch.no_grad():
            param.raw_tensor.copy_(torch.as_tensor(value))


class NumpyBackend(Backend):
    name = "numpy"

    @staticmethod
    def convert_to_tensor(
        value: Any,
        *,
        dims: Sequence[Dim],
        dtype: str,
        sparse_dim: Dim | None = None,
        feature_dim: Dim | None = None,
        device: str | None = None,
        name: str | None = None,
    ) -> Tensor:
        """A Tensor whose raw tensor is a NumPy array, which may hold text."""
        if isinstance(value, Tensor):
            return value
        if device not in (None, "cpu"):
            raise ValueError(f"A NumPy array cannot be on the device {device!r}. Use TorchBackend.")
        if dtype != "string":
            value = np.asarray(value, dtype)
        return Tensor(
            name or "const", dims, dtype, sparse_dim=sparse_dim, feature_dim=feature_dim, raw_tensor=np.asarray(value)
        )


global_backend = TorchBackend()


def get_backend_by_raw_tensor_type(tensor_type: type) -> type[Backend]:
    if issubclass(tensor_type, np.ndarray | np.generic):
        return NumpyBackend
    import torch

    if issubclass(tensor_type, torch.Tensor):
        return TorchBackend
    raise TypeError(f"{tensor_type} is no type of raw tensor. Use a torch tensor or a NumPy array.")
