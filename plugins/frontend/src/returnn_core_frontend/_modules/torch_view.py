"""What torch sees of an rf module."""

import copy
from typing import Any

import torch

from returnn_core_frontend._building import resolve_name
from returnn_core_frontend._modules.parameter import Parameter

TORCH_VIEW = "_torch_view"  # The attribute in which an rf module keeps its view.


def store_parameter(
    owner: torch.nn.Module, name: str, parameter: Parameter, raw: Any, aux_params_as_buffers: bool
) -> None:
    if (parameter.auxiliary and aux_params_as_buffers) or name in owner._non_persistent_buffers_set:
        owner._buffers[name] = raw.data if isinstance(raw, torch.nn.Parameter) else raw
    else:
        owner._parameters[name] = raw if isinstance(raw, torch.nn.Parameter) else torch.nn.Parameter(raw, False)
    parameter._live_in(owner, name)
    parameter.raw_tensor.non_critical_for_restore = parameter.non_critical_for_restore


class RFModuleAsPTModule(torch.nn.Module):
    """What torch sees of an rf module. The raw parameters live here, so that `.to()`, DDP and FSDP can swap them."""

    def __init__(self, rf_module: Any, *, aux_params_as_buffers: bool = True) -> None:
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
            if isinstance(member, torch.nn.Module):
                self._modules[name] = member
            elif isinstance(member, Parameter):
                store_parameter(self, name, member, raw[name], aux_params_as_buffers)
            elif isinstance(member, torch.nn.Parameter):
                self._parameters[name] = member
            else:
                self._modules[name] = member._torch_module(aux_params_as_buffers)

    @property
    def source_module(self) -> Any:
        """What the engine hands to the user's callbacks."""
        return self.rf_module

    resolve_name = staticmethod(resolve_name)  # For class names in the config, such as "rf.Embedding".

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.rf_module(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.nn.Module:
        """As for any torch module, a copy has the same values."""
        duplicate: torch.nn.Module = copy.deepcopy(self.rf_module, memo).to_torch_module()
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
