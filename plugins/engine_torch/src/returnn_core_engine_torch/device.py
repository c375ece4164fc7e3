"""Where and in which precision the model runs."""

import numbers
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from returnn_core import Config, UserError
from returnn_core.kit import check_options, suggest
from returnn_core_engine_torch import settings

_FLOAT_DTYPES = ("float16", "half", "bfloat16", "float32", "float", "float64", "double")


def choose_device(config: Config, local_rank: int | None = None) -> torch.device:
    name = os.environ.get("PT_DEVICE") or config.value("device", None)
    if name in (None, "gpu"):
        gpu = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
        if name and not gpu:
            raise UserError("The device is 'gpu', but torch finds none. Check the driver, or pass ++device cpu.")
        name = gpu or "cpu"
    try:
        device = torch.device(str(name))
    except RuntimeError:
        raise UserError(f"There is no device {name!r}. {suggest(name, ['cpu', 'gpu', 'cuda', 'mps'])}") from None
    if device.type == "cuda":
        if device.index is None and local_rank is not None:
            if local_rank >= (present := torch.cuda.device_count()):
                raise UserError(
                    f"This is rank {local_rank} of its machine, but torch finds {present} GPUs. "
                    "Lower --nproc-per-node, or pass ++device cpu."
                )
            device = torch.device("cuda", local_rank)
        if (device.index or 0) >= (present := torch.cuda.device_count()):
            raise UserError(
                f"The device is {name!r}, but torch finds {present} GPUs. Name another, as in ++device cpu."
            )
        device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
        torch.cuda.set_device(device)
    elif device.type != "cpu":
        try:
            torch.zeros((), device=device).item()
        except (RuntimeError, AssertionError, ImportError):
            raise UserError(f"The device is {name!r}, but torch finds none. Pass ++device cpu.") from None
    return device


class Precision:
    """`torch_amp`, `grad_scaler` and `default_float_dtype`."""

    def __init__(self, config: Config, device: torch.device) -> None:
        amp = config.typed_value("torch_amp")
        options = dict(amp) if isinstance(amp, Mapping) else {"dtype": amp}
        check_options(lambda dtype=None, grad_scaler=None: None, options, "torch_amp")
        self._device_type, self._uses_autocast = device.type, bool(amp) or amp == {}
        self._autocast_dtype = _float_dtype(options.get("dtype") or None, "torch_amp")
        self.float_dtype = _float_dtype(config.typed_value("default_float_dtype"), "default_float_dtype")
        self._scaler = options.get(
            "grad_scaler", config.typed_value("grad_scaler", {} if self._uses_autocast else None)
        )

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self._device_type, self._autocast_dtype) if self._uses_autocast else nullcontext()

    def default_dtype(self) -> AbstractContextManager[None]:
        return nullcontext() if self.float_dtype is None else _default_dtype(self.float_dtype)

    def new_scaler(self) -> torch.amp.GradScaler | None:
        if self._scaler is None or self._scaler is False:
            return None
        options = settings.mapping(self._scaler, "grad_scaler")
        check_options(torch.amp.GradScaler, options, "grad_scaler")
        for key, value in options.items():
            if key != "device" and not isinstance(value, numbers.Real):
                raise UserError(f"{key} of grad_scaler is {value!r}. Use a number.")
        try:
            scaler = torch.amp.GradScaler(**{"device": self._device_type, **options})
        except (AssertionError, ValueError) as error:
            raise UserError(f"grad_scaler is {options}: {error} Correct it.") from None
        return scaler if scaler.is_enabled() else None


def _float_dtype(value: Any, key: str) -> torch.dtype | None:
    if value is None:
        return None
    if (name := str(value).removeprefix("torch.")) not in _FLOAT_DTYPES:
        raise UserError(f"{key} has the dtype {value!r}. {suggest(name, _FLOAT_DTYPES)}")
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
