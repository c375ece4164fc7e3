"""Where and in which precision the model runs."""

import numbers
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from returnn_core import UserError
from returnn_core.kit import check_options, suggest
from returnn_core_engine_torch.job.device import DeviceKeys


def wanted_device(keys: DeviceKeys) -> str | None:
    return os.environ.get("PT_DEVICE") or keys.device


def choose_device(name: str | None, local_rank: int | None = None) -> torch.device:
    """Without a name, a GPU if there is one. A CUDA device becomes the current one."""
    if name is None or name == "gpu":
        gpu = _kind_of_gpu()
        if name and not gpu:
            raise UserError("The device is 'gpu', but torch finds none. Check the driver, or pass ++device cpu.")
        name = gpu or "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UserError(f"There is no device {name!r}. {suggest(name, ['cpu', 'gpu', 'cuda', 'mps'])}") from None
    if device.type == "cuda":
        return _cuda_device(device, name, local_rank)
    if device.type != "cpu":
        try:
            torch.zeros((), device=device).item()
        except (RuntimeError, AssertionError, ImportError):
            raise UserError(f"The device is {name!r}, but torch finds none. Pass ++device cpu.") from None
    return device


def _kind_of_gpu() -> str | None:
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    return None


def _cuda_device(asked: torch.device, name: str, local_rank: int | None) -> torch.device:
    present = torch.cuda.device_count()
    index: int | None = asked.index
    if index is None and local_rank is not None:
        if local_rank >= present:
            raise UserError(
                f"This is rank {local_rank} of its machine, but torch finds {present} GPUs. "
                "Lower --nproc-per-node, or pass ++device cpu."
            )
        index = local_rank
    if (index or 0) >= present:
        raise UserError(f"The device is {name!r}, but torch finds {present} GPUs. Name another, as in ++device cpu.")
    if index is None:
        index = torch.cuda.current_device()
    device = torch.device("cuda", index)
    torch.cuda.set_device(device)
    return device


def describe_memory(device: torch.device) -> str:
    """For the log. Empty unless the device is CUDA."""
    if device.type != "cuda":
        return ""
    allocated = torch.cuda.max_memory_allocated(device)
    reserved = torch.cuda.memory_reserved(device)
    return f"GPU memory {allocated / 2**30:.2f} GiB at the peak, {reserved / 2**30:.2f} GiB reserved"


class Precision:
    """`torch_amp`, `grad_scaler` and `default_float_dtype`."""

    def __init__(self, keys: DeviceKeys, device: torch.device) -> None:
        self._keys = keys
        self._device_type = device.type
        self.float_dtype = _dtype(keys.default_float_dtype)

    def autocast(self) -> AbstractContextManager[Any]:
        if self._keys.torch_amp is None:
            return nullcontext()
        return torch.autocast(self._device_type, _dtype(self._keys.torch_amp.dtype))

    def default_dtype(self) -> AbstractContextManager[None]:
        if self.float_dtype is None:
            return nullcontext()
        return _default_dtype(self.float_dtype)

    def new_scaler(self) -> torch.amp.GradScaler | None:
        options = self._keys.scaler_arguments
        if options is None:
            return None
        check_options(torch.amp.GradScaler, options, "grad_scaler")
        for key, value in options.items():
            if key != "device" and not isinstance(value, numbers.Real):
                raise UserError(f"{key} of grad_scaler is {value!r}. Use a number.")
        try:
            scaler = torch.amp.GradScaler(**{"device": self._device_type, **options})
        except (AssertionError, ValueError) as error:
            raise UserError(f"grad_scaler is {options}: {error} Correct it.") from None
        if scaler.is_enabled():
            return scaler
        return None


def _dtype(name: str | None) -> torch.dtype | None:
    if name is None:
        return None
    dtype: torch.dtype = getattr(torch, name)
    return dtype


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    previous = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)
