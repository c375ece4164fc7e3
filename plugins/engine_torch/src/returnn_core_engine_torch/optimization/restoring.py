"""Fitting a saved optimizer state to the present optimizer."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from returnn_core import UserError
from returnn_core.kit import log
from returnn_core_engine_torch.checkpoints.torch_files import plain_values

_REMEDY = "Undo the change, or start a new training from these weights with import_model_train_epoch1."
_NOT_OPTIONS = ("params", "param_names", "lr", "learning_rate_multiplier")


def restore_optimizer(
    optimizer: torch.optim.Optimizer,
    names: Sequence[str],
    content: Mapping[str, Any],
    local_shard: Callable[[Any, Any], Any],
    weights: Mapping[str, Any] | None = None,
) -> None:
    """`names` has the parameters' names in group order. `content` is an optimizer file, or a bare state dict.

    `weights` were saved with it, and tell whether the model has changed its precision since.
    """
    saved = content.get("optimizer", content)
    class_name = type(optimizer).__name__
    if "param_groups" not in saved:
        raise UserError("It holds no optimizer state. Restore the file.")
    saved_class = content.get("optimizer_class_name") or class_name
    if saved_class != class_name:
        raise UserError(f"It was saved by {saved_class}, but the optimizer is {class_name}. {_REMEDY}")
    if len(saved["param_groups"]) != len(optimizer.param_groups):
        counts = f"{len(saved['param_groups'])} parameter groups, but the optimizer has {len(optimizer.param_groups)}"
        raise UserError(f"It has {counts}; weight_decay decides their number. {_REMEDY}")
    saved_names = content.get("param_names") or names
    if list(saved_names) != list(names):
        saved = _matched_by_name(optimizer, names, saved, saved_names)
    groups = [{**own, **group} for own, group in zip(optimizer.param_groups, saved["param_groups"], strict=True)]
    _warn_of_overruled_options(optimizer, groups)

    indices = [index for group in groups for index in group["params"]]
    params = [param for group in optimizer.param_groups for param in group["params"]]
    state = dict(saved["state"])
    for index, param in zip(indices, params, strict=False):
        if index in state:
            state[index] = _local_entries(state[index], param, local_shard)
    try:
        optimizer.load_state_dict({**saved, "state": state, "param_groups": groups})
    except ValueError as error:
        raise UserError(f"It does not fit the model ({error}). {_REMEDY}") from None

    # torch has cast all state to the dtype of its parameter, be it float32 master weights or integers.
    for index, param, name in zip(indices, params, names, strict=False):
        if index in state and param in optimizer.state:
            saved_weight = (weights or {}).get(name, param)
            optimizer.state[param] = _uncast(optimizer.state[param], state[index], saved_weight.dtype)


def _local_entries(entries: Mapping[str, Any], param: Any, local_shard: Callable[[Any, Any], Any]) -> dict[str, Any]:
    local = dict(entries)
    for key, value in entries.items():
        if isinstance(value, torch.Tensor):
            local[key] = local_shard(value, param)
    return local


def _uncast(loaded: Any, saved: Any, weight_dtype: torch.dtype) -> Any:
    """`loaded` with its tensors as they were saved. Only those that had their weight's dtype keep following it."""
    if isinstance(loaded, torch.Tensor) and isinstance(saved, torch.Tensor):
        if saved.dtype not in (loaded.dtype, weight_dtype):
            return saved.to(loaded.device)
    elif isinstance(loaded, dict) and isinstance(saved, dict):
        for key in loaded.keys() & saved.keys() - {"step"}:  # torch has a rule of its own for that.
            loaded[key] = _uncast(loaded[key], saved[key], weight_dtype)
    elif type(loaded) in (list, tuple) and type(saved) is type(loaded) and len(saved) == len(loaded):
        return type(loaded)(_uncast(*pair, weight_dtype) for pair in zip(loaded, saved, strict=True))
    return loaded


def _matched_by_name(
    optimizer: torch.optim.Optimizer, names: Sequence[str], saved: Mapping[str, Any], saved_names: Sequence[str]
) -> dict[str, Any]:
    places = [(number, index) for number, group in enumerate(saved["param_groups"]) for index in group["params"]]
    saved_places = dict(zip(saved_names, places, strict=False))
    params = [(number, param) for number, group in enumerate(optimizer.param_groups) for param in group["params"]]
    state, groups = {}, [{**group, "params": []} for group in saved["param_groups"]]
    for index, (name, (number, param)) in enumerate(zip(names, params, strict=True)):
        saved_number, saved_index = saved_places.get(name, (None, None))
        if saved_number != number and param.requires_grad:
            problem = "has no state for" if saved_number is None else "has another parameter group for"
            raise UserError(f"It {problem} {name!r}. {_REMEDY}")
        groups[number]["params"].append(index)
        if saved_index in saved["state"]:
            state[index] = saved["state"][saved_index]
    return {**saved, "state": state, "param_groups": groups}


def _warn_of_overruled_options(optimizer: torch.optim.Optimizer, groups: Sequence[Mapping[str, Any]]) -> None:
    # Some optimizers keep counters in their groups. These have a default, but no argument.
    classes: Sequence[Any] = type(optimizer).__mro__
    arguments = {name for cls in classes for name in inspect.signature(cls.__init__).parameters}
    not_options = {*_NOT_OPTIONS, *(optimizer.defaults.keys() - arguments)}
    overruled = {}
    for own, group in zip(optimizer.param_groups, groups, strict=True):
        options = plain_values({key: value for key, value in own.items() if key not in not_options})
        for key, value in options.items():
            if _comparable(value) != _comparable(group[key]):
                overruled[key] = f"{key}={group[key]!r} in place of {value!r}"
    if overruled:
        log.warning(
            "The saved optimizer state wins over the config: %s. To change an option, start a new training from "
            "these weights with import_model_train_epoch1.",
            ", ".join(overruled.values()),
        )


def _comparable(value: Any) -> Any:
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _comparable(item) for key, item in value.items()}
    return value
