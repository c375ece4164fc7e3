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
from returnn_core_frontend._building import resolve_name
from returnn_core_frontend._modules.module import TORCH_VIEW, Module
from returnn_core_frontend._modules.parameter import Parameter

__all__ = [
    "PTModuleAsRFModule",
    "RFModuleAsPTModule",
    "pt_module_to_rf_module",
    "register_rf_members",
    "rf_module_to_pt_module",
    "wrapped_pt_module_to_rf_module",
]


def _store(owner: torch.nn.Module, name: str, parameter: Parameter, raw: Any, aux_params_as_buffers: bool) -> None:
    if (parameter.auxiliary and aux_params_as_buffers) or name in owner._non_persistent_buffers_set:
        owner._buffers[name] = raw.data if isinstance(raw, torch.nn.Parameter) else raw
    else:
        owner._parameters[name] = raw if isinstance(raw, torch.nn.Parameter) else torch.nn.Parameter(raw, False)
    parameter._live_in(owner, name)
    parameter.raw_tensor.non_critical_for_restore = parameter.non_critical_for_restore


class RFModuleAsPTModule(torch.nn.Module):
    """What torch sees of an rf module. The raw parameters live here, so that `.to()`, DDP and FSDP can swap them."""

    def __init__(self, rf_module: Module, *, aux_params_as_buffers: bool = True) -> None:
        super().__init__()
        self.rf_module = rf_module
        self._register_members(aux_params_as_buffers)

    def _register_members(self, aux_params_as_buffers: bool) -> None:
        members = dict(self.rf_module._members())
        raw = {name: member.raw_tensor for name, member in members.items() if isinstance(member, Parameter)}
        for store in (self._parameters, self._buffers, self._modules):
            store.clear()
        # The stores are written directly, as torch refuses names that it has a method for, such as "train".
        for name, member in members.items():
            if isinstance(member, Module):
                self._modules[name] = rf_module_to_pt_module(member, aux_params_as_buffers=aux_params_as_buffers)
            elif isinstance(member, torch.nn.Module):
                self._modules[name] = member
            elif isinstance(member, Parameter):
                _store(self, name, member, raw[name], aux_params_as_buffers)
            else:
                self._parameters[name] = member

    @property
    def source_module(self) -> Module:
        """What the engine hands to the user's callbacks."""
        return self.rf_module

    resolve_name = staticmethod(resolve_name)  # For class names in the config, such as "rf.Embedding".

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.rf_module(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.nn.Module:
        """As for any torch module, a copy has the same values."""
        duplicate = rf_module_to_pt_module(copy.deepcopy(self.rf_module, memo))
        duplicate.load_state_dict(self.state_dict())
        return duplicate.train(self.training)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        vars(self.rf_module)[TORCH_VIEW] = self
        for name, member in self.rf_module._members():
            if isinstance(member, Parameter):
                member._live_in(self, name)

    def _get_name(self) -> str:
        return f"rf.{type(self.rf_module).__name__}"


class PTModuleAsRFModule(Module):
    """A torch module whose parameters, buffers and children show as rf ones. A call passes its arguments on."""

    def __init__(self, pt_module: torch.nn.Module) -> None:
        self._pt_module = pt_module
        self._wrappers: dict[str, Any] = {}

    @property
    def pt_module(self) -> torch.nn.Module:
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
        return members[name] if name in members else super().__getattr__(name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._pt_module(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> PTModuleAsRFModule:
        return PTModuleAsRFModule(copy.deepcopy(self._pt_module, memo))


def rf_module_to_pt_module(rf_module: Module, *, aux_params_as_buffers: bool = True) -> torch.nn.Module:
    """Always the same object for the same module, brought up to date with its attributes."""
    if isinstance(rf_module, PTModuleAsRFModule):
        return rf_module.pt_module
    view: RFModuleAsPTModule | None = vars(rf_module).get(TORCH_VIEW)
    if view is None:
        view = vars(rf_module)[TORCH_VIEW] = RFModuleAsPTModule(rf_module, aux_params_as_buffers=aux_params_as_buffers)
    else:
        view._register_members(aux_params_as_buffers)
    return view


def pt_module_to_rf_module(pt_module: torch.nn.Module) -> Module:
    return pt_module.rf_module if isinstance(pt_module, RFModuleAsPTModule) else PTModuleAsRFModule(pt_module)


def wrapped_pt_module_to_rf_module(pt_module: torch.nn.Module) -> Module | None:
    """The rf module behind a torch module, if there is one."""
    return pt_module.rf_module if isinstance(pt_module, RFModuleAsPTModule) else None


def register_rf_members(model: torch.nn.Module) -> None:
    """Makes torch see the rf modules and parameters that are plain attributes of the torch modules in `model`.

    The attributes stay the rf objects. The engine calls this on the result of `get_model`.
    """
    owners = deque([model])
    while owners:
        owner = owners.popleft()
        for name, value in () if isinstance(owner, RFModuleAsPTModule) else list(vars(owner).items()):
            if isinstance(value, Module | Parameter) and not _is_registered(value, model):
                if isinstance(value, Module):
                    owner._modules[name] = rf_module_to_pt_module(value)
                else:
                    _store(owner, name, value, value.raw_tensor, aux_params_as_buffers=True)
                # torch's own follows the attributes, and would stop at the rf module.
                vars(model)["get_submodule"] = functools.partial(_registered_submodule, model)
        owners.extend(owner.children())
    _report_untrained(model)


def _is_registered(member: Module | Parameter, model: torch.nn.Module) -> bool:
    if isinstance(member, Parameter):
        return any(raw is member.raw_tensor for raw in (*model.parameters(), *model.buffers()))
    view = member.pt_module if isinstance(member, PTModuleAsRFModule) else vars(member).get(TORCH_VIEW)
    return any(module is view for module in model.modules())


def _registered_submodule(model: torch.nn.Module, target: str) -> torch.nn.Module:
    for name in target.split(".") if target else ():
        if (child := model._modules.get(name)) is None:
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
    if depth and isinstance(value, list | tuple | set | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, Module | Parameter):
                yield from item.parameters() if isinstance(item, Module) else [item]
            elif not isinstance(item, str | int | float):
                yield from _listed_parameters(item, depth - 1)
