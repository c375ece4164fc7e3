"""`Module`: an object whose attributes hold parameters and other modules."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._context import is_training, torch_dtype
from returnn_core_frontend._modules.parameter import Parameter

__all__ = ["Module"]

TORCH_VIEW = "_torch_view"
_PERTURBED = "perturbed:"  # A parameter is filed under this prefix so that reading it reaches `__getattr__`.


class _Perturbed(NamedTuple):
    parameter: Parameter
    changes: tuple[Callable[[Tensor], Tensor], ...]


class Module:
    """Subclasses define `__call__`. The dotted paths of attributes are the keys of the checkpoint.

    This is no `torch.nn.Module`, whose `parameters` would have to give raw tensors; `to_torch_module` gives one.
    """

    def __init__(self) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no __call__.")

    def default_initial_state(self, *, batch_dims: Sequence[Dim]) -> Any:
        """The state before the first step; None for a module without one."""
        return None

    def to_torch_module(self) -> torch.nn.Module:
        """The torch module that shares this one's parameters, for optimizers, checkpoints and several ranks."""
        from returnn_core_frontend.bridge import rf_module_to_pt_module

        return rf_module_to_pt_module(self)

    def to(self, *, device: str | None = None, dtype: str | None = None) -> Self:
        self.to_torch_module().to(device=device, dtype=torch_dtype(dtype) if dtype else None)
        return self

    def _members(self) -> Iterator[tuple[str, Any]]:
        """The attributes that are parameters or modules, of rf or of torch."""
        for name, value in list(vars(self).items()):
            if isinstance(value, _Perturbed):
                yield name.removeprefix(_PERTURBED), value.parameter
            elif isinstance(value, _MEMBER_TYPES) and name != TORCH_VIEW:
                yield name, value

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return self.named_modules(recurse=False, include_self=False)

    def children(self) -> Iterator[Module]:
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
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def _perturb(self, name: str, change: Callable[[Tensor], Tensor]) -> None:
        attributes = dict(vars(self))
        current = attributes.get(_PERTURBED + name) or _Perturbed(attributes.get(name), ())  # type: ignore[arg-type]
        if not isinstance(current.parameter, Parameter):
            names = [own for own, _ in self.named_parameters(recurse=False)]
            raise UserError(f"{type(self).__name__} has no parameter {name!r}, only {names}.")
        vars(self).clear()  # Refilled in the same order, which is that of the optimizer's state.
        vars(self).update({_PERTURBED + key if key == name else key: value for key, value in attributes.items()})
        vars(self)[_PERTURBED + name] = _Perturbed(current.parameter, (*current.changes, change))

    def __getattr__(self, name: str) -> Any:
        perturbed = vars(self).get(_PERTURBED + name)
        if perturbed is None:
            return object.__getattribute__(self, name)  # Raises the usual error.
        value = perturbed.parameter
        for change in perturbed.changes if is_training() else ():
            value = change(value)
        return value

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != TORCH_VIEW}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


_MEMBER_TYPES = (Module, Parameter, torch.nn.Module, torch.nn.Parameter)
