"""The config's `optimizer` dict as a torch optimizer, with its weight-decay groups."""

import importlib.util
import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch

from returnn_core import UserError
from returnn_core.kit import check_options, forward_compatible_kwargs, suggest
from returnn_core_engine_torch.optimization.lion import Lion
from returnn_core_engine_torch.weights.model import FRONTEND, users_module

_OWN_OPTIONS = ("param_groups_custom", "weight_decay_modules_blacklist", "weight_decay_custom_include_check")


def build_optimizer(options: Mapping[str, Any], model: torch.nn.Module, learning_rate: float) -> torch.optim.Optimizer:
    cls = _optimizer_class(options["class"])
    arguments = {"eps" if key == "epsilon" else key: value for key, value in options.items() if key != "class"}
    custom_groups = arguments.pop("param_groups_custom", None)
    arguments["lr"] = learning_rate
    closure = inspect.signature(cls.step).parameters.get("closure")
    if closure and closure.default is closure.empty:
        raise UserError(f"The optimizer {cls.__name__} needs to repeat steps, which is not supported. Use another.")
    if custom_groups is not None:
        # It sees the options for weight decay too, and takes out those that the optimizer is not to get.
        groups = custom_groups(
            model=model,
            rf_model=_rf_module(model),
            optimizer_class=cls,
            optimizer_opts=arguments,
            **forward_compatible_kwargs(),
        )
        if not isinstance(groups, Iterable):
            raise UserError(f"param_groups_custom returned {groups!r:.80}. Return a list of parameter groups.")
    elif arguments.get("weight_decay"):
        groups = _decay_groups(model, arguments)
    else:
        groups = model.parameters()
    arguments = {key: value for key, value in arguments.items() if key not in _OWN_OPTIONS}
    build = partial(cls, groups)
    check_options(build, arguments, f"The optimizer {cls.__name__}", also=_OWN_OPTIONS)
    # In a class of the user's, a TypeError may be a fault of the code, which needs its traceback.
    mistakes = (ValueError, TypeError, IndexError) if cls.__module__.startswith("torch.optim") else (ValueError,)
    try:
        return build(**arguments)
    except mistakes as error:
        raise UserError(
            f"Cannot build the optimizer {cls.__name__} with {arguments!r:.300}: {error}. Correct the optimizer dict."
        ) from None


def _optimizer_class(given: Any) -> type[torch.optim.Optimizer]:
    if isinstance(given, str) and "." not in given:
        known = {name.lower(): cls for name, cls in vars(torch.optim).items() if _is_optimizer(cls)}
        known.setdefault("lion", Lion)
        if given.lower() not in known:
            raise UserError(f"torch.optim has no optimizer {given!r}. {suggest(given, known)}")
        given = known[given.lower()]
    cls = given
    if isinstance(cls, str):
        cls = _imported(cls, "optimizer class")
    if callable(cls) and not isinstance(cls, type):
        cls = cls()
    if not _is_optimizer(cls):
        raise UserError(f"The optimizer class is {cls!r:.80}. Use a name or a subclass of torch.optim.Optimizer.")
    return cls  # type: ignore[no-any-return]


def _is_optimizer(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, torch.optim.Optimizer) and cls is not torch.optim.Optimizer


def _imported(name: str, what: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import the {what} {name!r}: {error}. Correct the name.") from None


def _rf_module(module: torch.nn.Module) -> Any:
    """None for a plain torch module."""
    source = users_module(module)
    return None if source is module else source


def _decay_groups(model: torch.nn.Module, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    exempt_modules = wrap_user_blacklist_wd_modules(options.get("weight_decay_modules_blacklist"))
    include_check = options.get("weight_decay_custom_include_check")
    decayed: list[torch.Tensor] = []
    undecayed: list[torch.Tensor] = []
    for full_name, param in sorted(model.named_parameters(), key=lambda named: named[0]):
        owner, _, name = full_name.rpartition(".")
        module = model.get_submodule(owner)
        verdict = None
        if include_check:
            verdict = include_check(module=module, rf_module=_rf_module(module), full_param_name=name, param=param)
        if verdict is None:
            verdict = not (name.endswith("bias") or isinstance(users_module(module), exempt_modules))
        if verdict:
            decayed.append(param)
        else:
            undecayed.append(param)
    return [{"params": decayed, "weight_decay": options["weight_decay"]}, {"params": undecayed, "weight_decay": 0.0}]


def wrap_user_blacklist_wd_modules(mods: Any) -> tuple[type, ...]:
    """The module classes that `weight_decay_modules_blacklist` names, for a `param_groups_custom` function.

    `mods` lists classes, or names such as "torch.nn.Embedding" and "rf.LayerNorm". None gives torch's LayerNorm and
    Embedding.
    """
    if mods is None:
        return torch.nn.LayerNorm, torch.nn.Embedding
    items = mods
    if isinstance(mods, str) or not isinstance(mods, Iterable):
        items = [mods]
    classes = tuple(map(_module_class, items))
    if not all(isinstance(cls, type) for cls in classes):
        raise UserError(
            f"weight_decay_modules_blacklist is {mods!r}. List classes, or names like 'torch.nn.Embedding'."
        )
    return classes


def _module_class(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if given.startswith(("rf.", "returnn.frontend.")) and importlib.util.find_spec(FRONTEND):
        return importlib.import_module(f"{FRONTEND}._building").resolve_name(given)
    return _imported(given, "module class")
