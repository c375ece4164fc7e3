"""The few operations on raw tensors that differ between NumPy and torch. torch is used only if it is loaded."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

NUMPY_TYPES = (np.ndarray, np.generic)
_LARGEST_HALF = 65504


def is_numpy(array: Any) -> bool:
    return isinstance(array, NUMPY_TYPES)


def is_traced(array: Any) -> bool:
    """Whether an export is recording, and so would freeze any number taken from the array."""
    return not is_numpy(array) and sys.modules["torch"].jit.is_tracing()


def dtype_name(array: Any) -> str:
    return name_of_dtype(array.dtype)


@functools.lru_cache(maxsize=256, typed=True)
def name_of_dtype(dtype: Any) -> str:
    if isinstance(dtype, np.dtype):
        return "string" if dtype.kind in "OSUT" else str(dtype.name)
    return str(dtype).removeprefix("torch.")


def transpose(array: Any, axes: Sequence[int]) -> Any:
    return array.transpose(axes) if is_numpy(array) else array.permute(axes)


def to_device(array: Any, device: Any) -> Any:
    """The array as a torch tensor on that device. The host does not wait for a copy to a GPU."""
    if "torch" not in sys.modules:
        return array
    tensor = sys.modules["torch"].as_tensor(array)
    return tensor.to(device, non_blocking=tensor.is_cpu and str(device).startswith("cuda"))


def like(array: Any, other: Any) -> Any:
    """`array` in the library and on the device of `other`."""
    return np.asarray(array) if is_numpy(other) else to_device(array, other.device)


def int32_scalar(value: int, device: str | None) -> Any:
    return to_device(np.array(value, np.int32), device or "cpu")


def is_below(sizes: Any, length: int) -> Any:
    """For each size, which of `length` positions lie below it."""
    if is_numpy(sizes):
        return np.arange(length) < np.asarray(sizes)[..., None]
    return sys.modules["torch"].arange(length, device=sizes.device) < sizes[..., None]


def broadcast_to(array: Any, shape: Sequence[int]) -> Any:
    return np.broadcast_to(array, shape) if is_numpy(array) else array.expand(shape)


def where(condition: Any, array: Any, other: Any) -> Any:
    if is_numpy(array):
        return np.where(condition, array, np.asarray(other, array.dtype))
    if isinstance(other, int | float) and not array.is_floating_point():
        return array.masked_fill(~condition, other)
    if isinstance(other, float) and abs(other) > _LARGEST_HALF and dtype_name(array) == "float16":
        other *= np.inf  # As newer releases of torch do by themselves.
    return array.where(condition, other)


def revision(array: Any) -> object:
    """A value that changes when the array is written to. Where nobody counts writes, it differs each time."""
    try:
        return array._version
    except (AttributeError, RuntimeError):  # NumPy; torch in inference mode.
        return object()
