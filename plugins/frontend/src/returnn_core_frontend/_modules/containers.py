"""Modules that hold a list of others."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import torch

from returnn_core import Tensor
from returnn_core_frontend._modules.module import Module

__all__ = ["Functional", "ModuleList", "ParameterList", "Sequential"]


class Functional(Module):
    """A function as a module. Each entry of `attribs` becomes an attribute."""

    def __init__(self, func: Any, *, attribs: Mapping[str, Any] | None = None) -> None:
        self.func = func
        for name, value in (attribs or {}).items():
            setattr(self, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)


class _Container(Module):
    """Holds its items as attributes. An item keeps a name that a dict gave it, but a number is always its position."""

    _item_types: tuple[type, ...]

    def __init__(self, *items: Any) -> None:
        if len(items) == 1 and isinstance(items[0], Mapping | _Container):
            self._set_items(items[0].items())
        elif len(items) == 1 and isinstance(items[0], Iterable) and not callable(items[0]):
            self._set_items(enumerate(items[0]))
        else:
            self._set_items(enumerate(items))

    def _set_items(self, items: Iterable[tuple[Any, Any]]) -> None:
        named = [(str(name), self._convert(item)) for name, item in items]
        for name in self.keys():
            delattr(self, name)
        for position, (name, item) in enumerate(named):
            setattr(self, str(position) if name.isdigit() else name, item)

    def _convert(self, item: Any) -> Any:
        return item

    def _name(self, key: int | str) -> str:
        if isinstance(key, str):
            return key
        return self.keys()[key]

    def items(self) -> list[tuple[str, Any]]:
        """The names and items, in order."""
        return [(name, member) for name, member in self._members() if isinstance(member, self._item_types)]

    def keys(self) -> list[str]:
        """The names, in order."""
        return [name for name, _ in self.items()]

    def values(self) -> list[Any]:
        """The items, in order."""
        return [getattr(self, name) for name in self.keys()]

    def append(self, item: Any) -> Self:
        """Adds an item at the end, and returns the container."""
        if str(len(self)) in vars(self):  # It was assigned by that name.
            self._set_items(self.items())
        setattr(self, str(len(self)), self._convert(item))
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        """Appends each item, and returns the container."""
        for item in list(items):
            self.append(item)
        return self

    def __len__(self) -> int:
        return len(self.items())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values())

    def __getitem__(self, key: int | str | slice) -> Any:
        if isinstance(key, slice):
            return type(self)(dict(self.items()[key]))
        return getattr(self, self._name(key))

    def __setitem__(self, key: int | str | slice, value: Any) -> None:
        if isinstance(key, slice):
            items: list[tuple[Any, Any]] = list(self.items())
            items[key] = list(enumerate(value))
            self._set_items(items)
        else:
            setattr(self, self._name(key), self._convert(value))

    def __delitem__(self, key: int | str | slice) -> None:
        items = self.items()
        del items[self.keys().index(key) if isinstance(key, str) else key]
        self._set_items(items)


class ParameterList(_Container):
    """Parameters, given one by one, as an iterable or as a dict. It is indexed and changed as a list is."""

    _item_types = (Tensor, torch.Tensor)


class ModuleList(_Container):
    """Modules or functions, given one by one, as an iterable or as a dict. It is indexed and changed as a list is."""

    _item_types = (Module, torch.nn.Module)

    def _convert(self, item: Any) -> Any:
        if isinstance(item, self._item_types):
            return item
        return Functional(item)


class Sequential(ModuleList):
    """Calls its modules one after another, each with the same keywords. `collected_outputs` gets each result."""

    def __call__(self, inp: Any, *, collected_outputs: dict[str, Tensor] | None = None, **kwargs: Any) -> Any:
        for name, module in self.items():
            inp = module(inp, **kwargs)
            if collected_outputs is not None:
                collected_outputs[name] = inp
        return inp
