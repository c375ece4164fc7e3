"""The keys for the device and the precision."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import check_options, suggest
from returnn_core_training.job import Section, key, readers

ScalerChoice: TypeAlias = Mapping[str, Any] | Literal[False] | None  # Arguments, "off", or no choice.

_FLOAT_DTYPES = ("float16", "half", "bfloat16", "float32", "float", "float64", "double")


@attrs.frozen
class Autocast:
    dtype: str | None  # None leaves it to torch.
    grad_scaler: ScalerChoice


def _dtype_name(value: Any, name: str) -> str:
    dtype = str(value).removeprefix("torch.")
    if dtype not in _FLOAT_DTYPES:
        raise UserError(f"{name} has the dtype {value!r}. {suggest(dtype, _FLOAT_DTYPES)}")
    return dtype


def _float_dtype(config: Config, name: str) -> str:
    return _dtype_name(config.typed_value(name), name)


def _scaler_choice(value: Any) -> ScalerChoice:
    if value is None or value is False:
        return False
    return readers.as_dict(value, "grad_scaler")


def _grad_scaler(config: Config, name: str) -> ScalerChoice:
    return _scaler_choice(config.typed_value(name))


def _autocast(config: Config, name: str) -> Autocast | None:
    given = config.typed_value(name)
    if not isinstance(given, Mapping):
        if given:
            return Autocast(_dtype_name(given, name), None)
        return None
    check_options(lambda dtype=None, grad_scaler=None: None, given, name)
    dtype = _dtype_name(given["dtype"], name) if given.get("dtype") else None
    scaler = _scaler_choice(given["grad_scaler"]) if "grad_scaler" in given else None
    return Autocast(dtype, scaler)


@attrs.frozen(kw_only=True)
class DeviceKeys(Section):
    """Where and in which precision the model runs."""

    device: str | None = key(
        readers.text,
        None,
        '`"gpu"` (CUDA, then MPS) or a torch device name. The variable `PT_DEVICE` wins.',
        default_doc="a GPU if there is one",
    )
    torch_amp: Autocast | None = key(
        _autocast,
        None,
        '`"bfloat16"`, `"float16"`, or `{"dtype": ..., "grad_scaler": ...}`: autocast around each step',
    )
    grad_scaler: ScalerChoice = key(
        _grad_scaler,
        None,
        "The `GradScaler`'s arguments, or None for none",
        default_doc="on with `torch_amp`",
        if_none=False,
        tasks=["train"],
    )
    default_float_dtype: str | None = key(
        _float_dtype, None, "The dtype of the model and of float inputs, and torch's default during steps"
    )
    PYTORCH_CUDA_ALLOC_CONF: str | None = key(readers.text, None, "Exported before CUDA starts")
    reset_dev_memory_caches: bool = key(readers.switch, False, "Empties the CUDA cache before each pass")

    @property
    def scaler_arguments(self) -> Mapping[str, Any] | None:
        """Those of the `GradScaler`, or None for none. The option of `torch_amp` wins over the key."""
        choices: list[ScalerChoice] = [self.grad_scaler]
        if self.torch_amp is not None:
            choices = [self.torch_amp.grad_scaler, self.grad_scaler, {}]
        choice = next((choice for choice in choices if choice is not None), False)
        if isinstance(choice, Mapping):
            return choice
        return None
