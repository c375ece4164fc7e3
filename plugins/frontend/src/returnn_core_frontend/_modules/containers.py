"""Modules that hold a list of others."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from returnn_core import Tensor
from returnn_core_frontend._modules.module import Module

__all__ = ["Functional", "ModuleList", "ParameterList", "Sequential"]


class Functional(Module):
    """A function as a module."""

    def __init__(self, func: Any) -> None:
        self.func = func

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)


class _Container(Module):
    """Holds its items as attributes, named by position or by the keys of a dict."""

    def __init__(self, *items: Any) -> None:
        if len(items) == 1 and isinstance(items[0], Mapping | _Container):
            for name, item in items[0].items():
                setattr(self, str(name), self._convert(item))
        else:
            is_one_iterable = len(items) == 1 and isinstance(items[0], Iterable) and not callable(items[0])
            self.extend(items[0] if is_one_iterable else items)

    def _convert(self, item: Any) -> Any:
        return item

    def items(self) -> list[tuple[str, Any]]:
        return list(self._members())

    def keys(self) -> list[str]:
        return [name for name, _ in self.items()]

    def values(self) -> list[Any]:
        return [getattr(self, name) for name in self.keys()]

    def append(self, item: Any) -> Self:
        setattr(self, str(len(self)), self._convert(item))
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        for item in items:
            self.append(item)
        return self

    def __len__(self) -> int:
        return len(self.items())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values())

    def __getitem__(self, key: int | str | slice) -> Any:
        if isinstance(key, slice):
            return type(self)(dict(self.items()[key]))
        return getattr(self, key if isinstance(key, str) else self.keys()[key])

    def __setitem__(self, key: int | str, item: Any) -> None:
        setattr(self, key if isinstance(key, str) else self.keys()[key], self._convert(item))

    def __delitem__(self, key: int | slice) -> None:
        """The remaining items are numbered anew."""
        kept = self.values()
        del kept[key]
        for name in self.keys():
            delattr(self, name)
        self.extend(kept)


class ParameterList(_Container):
    pass


class ModuleList(_Container):
    def _convert(self, item: Any) -> Any:
        return item if isinstance(item, Module) or hasattr(item, "state_dict") else Functional(item)


class Sequential(ModuleList):
    def __call__(self, inp: Any, *, collected_outputs: dict[str, Tensor] | None = None, **kwargs: Any) -> Any:
        for name, module in self.items():
            inp = module(inp, **kwargs)
            if collected_outputs is not None:
                collected_outputs[name] = inp
        return inp
