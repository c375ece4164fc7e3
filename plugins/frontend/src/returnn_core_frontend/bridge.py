"""Nesting rf modules and torch modules in each other. Both sides share the same raw parameters."""

from __future__ import annotations

import copy
import functools
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from returnn_core import Dim, UserError
from returnn_core.kit import log
from returnn_core_frontend._compiling.layers import compile_layers
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._modules.parameter import Parameter
from returnn_core_frontend._modules.torch_view import TORCH_VIEW, RFModuleAsPTModule, store_parameter

__all__ = [
    "PTModuleAsRFModule",
    "RFModuleAsPTModule",
    "compile_layers",
    "pt_module_to_rf_module",
    "register_rf_members",
    "rf_module_to_pt_module",
    "wrapped_pt_module_to_rf_module",
]


class PTModuleAsRFModule(Module):
    """A torch module whose parameters, buffers and children show as rf ones. A call passes its arguments on."""

    def __init__(self, pt_module: torch.nn.Module) -> None:
        self._pt_module = pt_module
        self._wrappers: dict[str, Any] = {}

    @property
    def pt_module(self) -> torch.nn.Module:
        return self._pt_module

    def _torch_module(self, aux_params_as_buffers: bool) -> torch.nn.Module:
        return self._pt_module

    def _members(self) -> Iterator[tuple[str, Any]]:
        own = self._pt_module
        for name, member in (*own._parameters.items(), *own._buffers.items(), *own._modules.items()):
            if member is not None:
                if name not in self._wrappers:
                    self._wrappers[name] = self._wrap(name, member)
                yield name, self._wrappers[name]

    def _wrap(self, name: str, member: Any) -> Any:
        if isinstance(member, torch.nn.Module):
            return pt_module_to_rf_module(member)
        dims = [Dim(size, name=f"{name}:{axis}") for axis, size in enumerate(member.shape)]
        parameter = Parameter(
            dims, raw_tensor=member, auxiliary=name in self._pt_module._buffers, trainable=member.requires_grad
        )
        parameter._live_in(self._pt_module, name)
        return parameter

    def __getattr__(self, name: str) -> Any:
        members = {} if name.startswith("_") else dict(self._members())
        if name in members:
            return members[name]
        return super().__getattr__(name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._pt_module(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> PTModuleAsRFModule:
        return PTModuleAsRFModule(copy.deepcopy(self._pt_module, memo))


def rf_module_to_pt_module(rf_module: Module, *, aux_params_as_buffers: bool = True) -> torch.nn.Module:
    """Always the same object for the same module, brought up to date with its attributes."""
    return rf_module._torch_module(aux_params_as_buffers)


def pt_module_to_rf_module(pt_module: torch.nn.Module) -> Module:
    """An rf module that shares the torch module's parameters."""
    wrapped = wrapped_pt_module_to_rf_module(pt_module)
    if wrapped is not None:
        return wrapped
    return PTModuleAsRFModule(pt_module)


def wrapped_pt_module_to_rf_module(pt_module: torch.nn.Module) -> Module | None:
    """The rf module behind a torch module, if there is one."""
    if not isinstance(pt_module, RFModuleAsPTModule):
        return None
    module: Module = pt_module.rf_module
    return module


def register_rf_members(model: torch.nn.Module) -> None:
    """Makes torch see the rf modules and parameters that are plain attributes of the torch modules in `model`.

    The attributes stay the rf objects. The engine calls this on the result of `get_model`.
    """
    owners = deque([model])
    while owners:
        owner = owners.popleft()
        if not isinstance(owner, RFModuleAsPTModule):
            _register_attributes(owner, model)
        owners.extend(owner.children())
    _report_untrained(model)


def _register_attributes(owner: torch.nn.Module, model: torch.nn.Module) -> None:
    for name, value in list(vars(owner).items()):
        if not isinstance(value, Module | Parameter) or _is_registered(value, model):
            continue
        if isinstance(value, Module):
            owner._modules[name] = rf_module_to_pt_module(value)
        else:
            store_parameter(owner, name, value, value.raw_tensor, aux_params_as_buffers=True)
        # torch's own follows the attributes, and would stop at the rf module.
        vars(model)["get_submodule"] = functools.partial(_registered_submodule, model)


def _is_registered(member: Module | Parameter, model: torch.nn.Module) -> bool:
    if isinstance(member, Parameter):
        return any(raw is member.raw_tensor for raw in (*model.parameters(), *model.buffers()))
    view = member.pt_module if isinstance(member, PTModuleAsRFModule) else vars(member).get(TORCH_VIEW)
    return any(module is view for module in model.modules())


def _registered_submodule(model: torch.nn.Module, target: str) -> torch.nn.Module:
    if not target:
        return model
    for name in target.split("."):
        child = model._modules.get(name)
        if child is None:
            raise AttributeError(f"{model._get_name()} has no module {name!r}.")
        model = child
    return model


def _report_untrained(model: torch.nn.Module) -> None:
    """Neither torch nor rf looks into lists and dicts. An rf module gets away with a warning, as RETURNN runs it."""
    trained = {id(raw) for raw in model.parameters()}
    for path, module in model.named_modules():
        owner = module.rf_module if isinstance(module, RFModuleAsPTModule) else module
        for name, value in vars(owner).items():
            if any(p.raw_tensor.requires_grad and id(p.raw_tensor) not in trained for p in _listed_parameters(value)):
                message = (
                    f"The model's attribute {f'{path}.{name}'.lstrip('.')!r} is a plain {type(value).__name__}, so the "
                    "rf parameters in it are neither trained nor saved. Use rf.ModuleList or rf.ParameterList, "
                    "or set their `trainable` to False."
                )
                if owner is module:
                    raise UserError(message)
                log.warning("%s", message)


def _listed_parameters(value: Any, depth: int = 4) -> Iterator[Parameter]:
    if not depth or not isinstance(value, list | tuple | set | dict):
        return
    if isinstance(value, dict):
        value = value.values()
    for item in value:
        if isinstance(item, Module):
            yield from item.parameters()
        elif isinstance(item, Parameter):
            yield item
        elif not isinstance(item, str | int | float):
            yield from _listed_parameters(item, depth - 1)
