"""Parameters that are changed, or computed, each time they are read."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from returnn_core import Tensor, UserError
from returnn_core_frontend._context import is_training
from returnn_core_frontend._modules.module import PARAMETRIZED, Module, Parametrized
from returnn_core_frontend._modules.parameter import Parameter
from returnn_core_frontend._ops.common import like
from returnn_core_frontend._ops.regularisation import dropout

__all__ = ["is_parametrized", "register_parametrization", "remove_parametrization", "weight_dropout", "weight_noise"]


class _Refused(UserError, ValueError):
    """Code written for RETURNN catches a ValueError."""


def register_parametrization(
    module: Module, param_name: str, parametrization: Callable[..., Tensor], *, keep_existing_param: bool = True
) -> Module:
    """Reading the attribute gives `parametrization(parameter)`, while the checkpoint keeps the parameter itself.

    Without `keep_existing_param` it gives `parametrization()`. That takes the parameter's place, with its own
    parameters, and starts from it through its method `assign`, if it has one.
    """
    if is_parametrized(module, param_name):
        raise _Refused(f"{param_name!r} of {module} has a parametrization already. Remove that one first.")
    if keep_existing_param:
        if isinstance(parametrization, Module) and list(parametrization.parameters()):
            raise _Refused(f"The parameters of {parametrization} would not be trained. Pass keep_existing_param=False.")
        return _add_change(module, param_name, parametrization)
    parameter = _parameter(module, param_name)
    if hasattr(parametrization, "assign"):
        parametrization.assign(parameter)
    _refile(module, param_name, PARAMETRIZED + param_name, Parametrized(None, (parametrization,)))
    return module


def remove_parametrization(module: Module, param_name: str) -> Module:
    """The attribute is the parameter again; or, if that was not kept, a new one with the present value."""
    if not is_parametrized(module, param_name):
        raise _Refused(f"{param_name!r} of {module} has no parametrization. Ask is_parametrized first.")
    parameter = vars(module)[PARAMETRIZED + param_name].parameter
    if parameter is None:
        parameter = Parameter(getattr(module, param_name))
    _refile(module, PARAMETRIZED + param_name, param_name, parameter)
    return module


def is_parametrized(module: Module, param_name: str | None = None) -> bool:
    """Whether that attribute of the module, or any, has a parametrization, weight noise or weight dropout."""
    if param_name is None:
        return any(name.startswith(PARAMETRIZED) for name in vars(module))
    return PARAMETRIZED + param_name in vars(module)


def weight_dropout(module: Module, param_name: str, *, drop_prob: float) -> Module:
    """In training, reading the attribute gives the parameter with dropout."""
    return _add_change(module, param_name, functools.partial(dropout, drop_prob=drop_prob))


def weight_noise(module: Module, param_name: str, *, std: float) -> Module:
    """In training, reading the attribute gives the parameter plus Gaussian noise."""
    return _add_change(module, param_name, functools.partial(_with_noise, std=std))


def _with_noise(source: Tensor, std: float) -> Tensor:
    if not is_training(weight_noise):
        return source
    return like(source, source.raw_tensor.add(torch.randn_like(source.raw_tensor), alpha=std), source.dims)


def _add_change(module: Module, name: str, change: Callable[[Tensor], Tensor]) -> Module:
    key = PARAMETRIZED + name
    if key in vars(module):
        parameter, changes = vars(module)[key]
        vars(module)[key] = Parametrized(parameter, (*changes, change))
    else:
        _refile(module, name, key, Parametrized(_parameter(module, name), (change,)))
    return module


def _parameter(module: Module, name: str) -> Parameter:
    parameter = vars(module).get(name)
    if not isinstance(parameter, Parameter):
        names = [own for own, _ in module.named_parameters(recurse=False)]
        raise _Refused(f"{type(module).__name__} has no parameter {name!r}, only {names}.")
    return parameter


def _refile(module: Module, old: str, new: str, value: Any) -> None:
    """Replaces an attribute in its place, since their order is that of the optimizer's state."""
    attributes = [(new, value) if name == old else (name, own) for name, own in vars(module).items()]
    vars(module).clear()
    vars(module).update(attributes)
