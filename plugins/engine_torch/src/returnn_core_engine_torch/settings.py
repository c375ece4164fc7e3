"""Checked access to the config keys of the engine, and the keys that it refuses."""

import inspect
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any

from returnn_core import Config, UserError
from returnn_core.kit import log, misspelt_keys, suggest
from returnn_core_engine_torch.keys import REFUSED_KEYS

# DataLoader arguments that only tune its workers, of which there are none here.
_LOADER_TUNING = (
    *("num_workers", "persistent_workers", "prefetch_factor", "pin_memory", "pin_memory_device"),
    *("multiprocessing_context", "timeout"),
)

# The keywords that each function of the config is called with.
_ARGUMENTS = {
    "get_model": ("epoch", "step", "device"),
    **dict.fromkeys(("train_step", "forward_step"), ("model", "extern_data")),
    **dict.fromkeys(("epoch_start", "epoch_end"), ("epoch", "step", "model", "dataset_name")),
    "dynamic_learning_rate": ("global_train_step", "epoch", "epoch_continuous", "learning_rate"),
    "accum_grad_multiple_step": ("epoch", "epoch_continuous", "global_train_step"),
    "load_model_post_hooks": ("model",),
    "extern_data": ("streams",),
    "param_groups_custom": ("model", "rf_model", "optimizer_class", "optimizer_opts"),
    "custom_missing_load_func": ("name", "shape", "preload_model_state"),
}


def near_misses(config: Config, *keys: str) -> str:
    """A sentence for each key of the config that looks like a misspelling of one of `keys`."""
    typos = misspelt_keys(config).items()
    return "".join(f" It has {key!r}; did you mean {known!r}?" for key, known in typos if known in keys)


def required(config: Config, key: str, what: str) -> Any:
    if (value := config.typed_value(key)) is None:
        raise UserError(f"The config needs the key {key!r}: {what}.{near_misses(config, key)}")
    return value


def mapping(value: Any, name: str) -> dict[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise UserError(f"{name} is {value!r:.80}. Use a dict.")
    return dict(value or {})


def whole_number(value: Any, name: str, least: int) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise UserError(f"{name} is {value!r}. Use a whole number that is {least} or more.")
    return int(value)


def _refuse_list(config: Config, key: str) -> None:
    """The config would hand out the first item alone."""
    if len(items := config.list(key)) > 1:
        remedy = ", or learning_rates for a list by epoch" if key == "learning_rate" else ""
        raise UserError(f"{key} is {items!r:.80}. Use one number{remedy}.")


def count(config: Config, key: str, default: int, least: int = 1) -> int:
    _refuse_list(config, key)
    value = config.int(key, None)
    return default if value is None else whole_number(value, key, least)


def number(config: Config, key: str, default: float) -> float:
    _refuse_list(config, key)
    value = config.float(key, None)
    return default if value is None else value


def amount(config: Config, key: str, default: float = 0) -> float:
    """A number for which 0 and None mean "off"."""
    _refuse_list(config, key)
    value = config.float(key, default) or 0
    if not value >= 0:
        raise UserError(f"{key} is {value!r}. Use a positive number, or 0 to turn it off.")
    return value


def checked_callback(function: Any, name: str) -> Callable[..., Any]:
    if not callable(function):
        raise UserError(f"{name} is {function!r:.80}. Use a function.")
    signatures = (inspect.signature(function, follow_wrapped=follow) for follow in (False, True))
    if not any(p.kind is p.VAR_KEYWORD for signature in signatures for p in signature.parameters.values()):
        raise UserError(f"{name} has to accept further keywords, so that more can be passed later. Add **kwargs to it.")
    try:  # Now, as some are first called when an epoch has been trained and is not saved yet.
        inspect.signature(function, follow_wrapped=False).bind(**dict.fromkeys(_ARGUMENTS[name]))
    except TypeError as error:
        raise UserError(
            f"{name} cannot be called with the keywords {', '.join(_ARGUMENTS[name])}: {error}. Correct its parameters."
        ) from None
    return function  # type: ignore[no-any-return]


def callback(config: Config, key: str) -> Callable[..., Any] | None:
    function = config.typed_value(key)
    return None if function is None else checked_callback(function, key)


def required_callback(config: Config, key: str, arguments: str) -> Callable[..., Any]:
    return checked_callback(required(config, key, f"a function {key}(*, {arguments}, **kwargs)"), key)


def output_path(config: Config, key: str) -> str | None:
    """Refuses what is no path, such as a global `model` that holds a network: files would be named after its repr."""
    value = config.typed_value(key)
    if isinstance(value, bool) or not isinstance(value, str | os.PathLike | numbers.Real | None):
        raise UserError(f"{key} is of the type {type(value).__name__}. Use a path, or None. The name is a config key.")
    return config.value(key, None) or None


def refuse_unsupported(config: Config) -> None:
    for key, remedy in REFUSED_KEYS.items():
        if config.typed_value(key) not in (None, False, ""):
            raise UserError(f"The config key {key!r} is not supported. {remedy}")
    launched = {os.environ.get(name, "1") for name in ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE")}
    if config.is_true("use_horovod") and config.typed_value("torch_distributed") is None and launched != {"1"}:
        raise UserError("use_horovod does not join these processes, so each would train alone. Set torch_distributed.")
    for key, value in mapping(config.typed_value("torch_dataloader_opts"), "torch_dataloader_opts").items():
        if key not in _LOADER_TUNING and value:
            raise UserError(
                f"The option {key!r} of torch_dataloader_opts is not supported, as threads read the data here. "
                f"Remove it. {suggest(key, _LOADER_TUNING)}"
            )
    if ignored := sorted(key for key in config.typed_dict if key.startswith("tf_")):
        log.warning("The torch engine ignores the TensorFlow keys %s.", ", ".join(ignored))
