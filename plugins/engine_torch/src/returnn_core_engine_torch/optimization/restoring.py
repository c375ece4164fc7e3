"""Fitting a saved optimizer state to the present optimizer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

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
    own_share: Callable[[Any, Any], Any],
) -> None:
    """`names` has the parameters' names in group order. `content` is an optimizer file, or a bare state dict."""
    saved, class_name = content.get("optimizer", content), type(optimizer).__name__
    if "param_groups" not in saved:
        raise UserError("It holds no optimizer state. Restore the file.")
    if (saved_class := content.get("optimizer_class_name") or class_name) != class_name:
        raise UserError(f"It was saved by {saved_class}, but the optimizer is {class_name}. {_REMEDY}")
    if len(saved["param_groups"]) != len(optimizer.param_groups):
        counts = f"{len(saved['param_groups'])} parameter groups, but the optimizer has {len(optimizer.param_groups)}"
        raise UserError(f"It has {counts}; weight_decay decides their number. {_REMEDY}")
    saved_names = content.get("param_names") or names
    if list(saved_names) != list(names):
        saved = _matched_by_name(optimizer, names, saved, saved_names)
    groups = [{**own, **group} for own, group in zip(optimizer.param_groups, saved["param_groups"], strict=True)]
    _warn_of_overruled_options(optimizer.param_groups, groups)
    params = (param for group in optimizer.param_groups for param in group["params"])
    by_index = dict(zip((index for group in groups for index in group["params"]), params, strict=False))
    state = {
        index: {k: own_share(v, by_index.get(index)) if isinstance(v, torch.Tensor) else v for k, v in entries.items()}
        for index, entries in saved["state"].items()
    }
    try:
        optimizer.load_state_dict({**saved, "state": state, "param_groups": groups})
    except ValueError as error:
        raise UserError(f"It does not fit the model ({error}). {_REMEDY}") from None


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


def _warn_of_overruled_options(own_groups: Sequence[Mapping[str, Any]], groups: Sequence[Mapping[str, Any]]) -> None:
    overruled = {
        key: f"{key}={group[key]!r} in place of {value!r}"
        for own, group in zip(own_groups, groups, strict=True)
        for key, value in plain_values({k: v for k, v in own.items() if k not in _NOT_OPTIONS}).items()
        if isinstance(value, float | tuple | list) and repr(value).strip("[]()") != repr(group[key]).strip("[]()")
    }
    if overruled:
        log.warning("The saved optimizer state wins over the config: %s.", ", ".join(overruled.values()))
