"""The few operations on raw tensors that differ between NumPy and torch. torch is used only if it is loaded."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np


def is_numpy(array: Any) -> bool:
    return isinstance(array, np.ndarray | np.generic)


def dtype_name(array: Any) -> str:
    if is_numpy(array):
        return "string" if array.dtype.kind in "OSUT" else str(array.dtype.name)
    return str(array.dtype).removeprefix("torch.")


def transpose(array: Any, axes: Sequence[int]) -> Any:
    return array.transpose(axes) if is_numpy(array) else array.permute(*axes)


def to_device(array: Any, device: str) -> Any:
    return sys.modules["torch"].as_tensor(array, device=device) if "torch" in sys.modules else array


def int32_scalar(value: int, device: str | None) -> Any:
    return to_device(np.array(value, np.int32), device or "cpu")
