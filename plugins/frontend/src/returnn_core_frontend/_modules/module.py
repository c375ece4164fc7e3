"""`Module`: an object whose attributes hold parameters and other modules."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import torch

from returnn_core import Dim, Tensor
from returnn_core_frontend._context import torch_dtype
from returnn_core_frontend._modules.hooks import HOOKS, Hook, HookHandle, add_hook, let_run_hooks
from returnn_core_frontend._modules.parameter import Parameter
from returnn_core_frontend._modules.torch_view import TORCH_VIEW, RFModuleAsPTModule
from returnn_core_frontend.state import State

__all__ = ["Module"]

COMPILED = "_compiled_call"  # The attribute that `compile_layers` gives a layer.
PARAMETRIZED = "parametrized:"  # A parameter is filed under this prefix so that reading it reaches `__getattr__`.


class Parametrized(NamedTuple):
    """Reading the attribute passes the parameter through `changes`. Without a parameter, the first change makes it."""

    parameter: Parameter | None
    changes: tuple[Callable[..., Tensor], ...]

    def read(self) -> Any:
        value = self.changes[0]() if self.parameter is None else self.changes[0](self.parameter)
        for change in self.changes[1:]:
            value = change(value)
        return value


class Module:
    """Subclasses define `__call__`. The dotted paths of attributes are the keys of the checkpoint.

    This is no `torch.nn.Module`, whose `parameters` would have to give raw tensors; `to_torch_module` gives one.
    """

    def __init__(self) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no __call__.")

    def default_initial_state(self, *, batch_dims: Sequence[Dim]) -> Any:
        """The state before the first step: that of each child that has one, by its name. None if there is none."""
        states = {name: child.default_initial_state(batch_dims=batch_dims) for name, child in self.named_children()}
        return State({name: state for name, state in states.items() if state is not None}) or None

    def to_torch_module(self) -> torch.nn.Module:
        """The torch module that shares this one's parameters, for optimizers, checkpoints and several ranks."""
        return self._torch_module(aux_params_as_buffers=True)

    def _torch_module(self, aux_params_as_buffers: bool) -> torch.nn.Module:
        view: RFModuleAsPTModule | None = vars(self).get(TORCH_VIEW)
        if view is None:
            view = vars(self)[TORCH_VIEW] = RFModuleAsPTModule(self, aux_params_as_buffers=aux_params_as_buffers)
        else:
            view._register_members(aux_params_as_buffers)
        return view

    def to(self, *, device: str | None = None, dtype: str | None = None) -> Self:
        """Moves or casts all parameters in place."""
        self.to_torch_module().to(device=device, dtype=torch_dtype(dtype) if dtype else None)
        return self

    def _members(self) -> Iterator[tuple[str, Any]]:
        """The attributes that are parameters or modules, of rf or of torch."""
        for name, value in list(vars(self).items()):
            if isinstance(value, Parametrized):
                value = value.changes[0] if value.parameter is None else value.parameter
            if isinstance(value, _MEMBER_TYPES) and name != TORCH_VIEW:
                yield name.removeprefix(PARAMETRIZED), value

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that are attributes of this one, with their names."""
        return self.named_modules(recurse=False, include_self=False)

    def children(self) -> Iterator[Module]:
        """The modules that are attributes of this one."""
        return self.modules(recurse=False, include_self=False)

    def named_modules(self, *, recurse: bool = True, include_self: bool = True) -> Iterator[tuple[str, Module]]:
        """Level by level, each module once."""
        if include_self:
            yield "", self
        seen, waiting = {id(self)}, deque[tuple[str, Module]]([("", self)])
        while waiting:
            prefix, module = waiting.popleft()
            for name, member in module._members():
                if isinstance(member, Module) and id(member) not in seen:
                    seen.add(id(member))
                    yield prefix + name, member
                    if recurse:
                        waiting.append((f"{prefix}{name}.", member))

    def modules(self, *, recurse: bool = True, include_self: bool = True) -> Iterator[Module]:
        """The modules of `named_modules`."""
        return (module for _, module in self.named_modules(recurse=recurse, include_self=include_self))

    def named_parameters(self, *, recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Each rf parameter once, auxiliary ones too."""
        seen = set()
        for path, module in self.named_modules() if recurse else [("", self)]:
            for name, member in module._members():
                if isinstance(member, Parameter) and id(member) not in seen:
                    seen.add(id(member))
                    yield f"{path}.{name}" if path else name, member

    def parameters(self, *, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters of `named_parameters`."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Calls `fn` on each module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def register_forward_hook(self, hook: Hook, *, prepend: bool = False) -> HookHandle:
        """After each call of this module, `hook(module, args, kwargs, result)` gives the result."""
        return add_hook(self, hook, prepend)

    def __getattr__(self, name: str) -> Any:
        parametrized = vars(self).get(PARAMETRIZED + name)
        if parametrized is None:
            return object.__getattribute__(self, name)  # Raises the usual error.
        return parametrized.read()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if HOOKS in state:  # This may be another process.
            let_run_hooks(type(self))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in (TORCH_VIEW, COMPILED)}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


_MEMBER_TYPES = (Module, Parameter, torch.nn.Module, torch.nn.Parameter)
