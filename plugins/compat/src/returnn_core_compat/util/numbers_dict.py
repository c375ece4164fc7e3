"""`NumbersDict`: a number per data key."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping
from functools import reduce
from typing import Any

_Operation = Callable[[Any, Any], Any]


def _both_ways(operation: _Operation, neutral: int) -> tuple[_Operation, _Operation]:
    """The operator and its reflection. A key that one side lacks counts as `neutral` there."""

    def combine(a: Any, b: Any) -> Any:
        return operation(neutral if a is None else a, neutral if b is None else b)

    return lambda a, b: _combined(a, b, combine), lambda a, b: _combined(b, a, combine)


def _combined(first: Any, second: Any, combine: _Operation) -> NumbersDict:
    a, b = NumbersDict(first), NumbersDict(second)
    return NumbersDict(
        numbers_dict={key: combine(a.get(key), b.get(key)) for key in a.dict | b.dict},
        broadcast_value=None if a.value is None and b.value is None else combine(a.value, b.value),
    )


def _extreme(items: Iterable[Any], choose: Callable[[Iterable[Any]], Any]) -> NumbersDict:
    def combine(*pair: Any) -> Any:
        return choose(number for number in pair if number is not None)

    return reduce(lambda a, b: _combined(a, b, combine), [NumbersDict(item) for item in items] or [NumbersDict()])


class NumbersDict:
    """`dict` holds the numbers by key, and `value`, unless it is None, stands for every other key."""

    def __init__(
        self, auto_convert: Any = None, numbers_dict: Mapping[str, Any] | None = None, broadcast_value: Any = None
    ) -> None:
        if isinstance(auto_convert, NumbersDict):
            numbers_dict, broadcast_value = auto_convert.dict, auto_convert.value
        elif isinstance(auto_convert, Mapping):
            numbers_dict = auto_convert
        elif auto_convert is not None:
            broadcast_value = auto_convert
        self.dict: builtins.dict[str, Any] = dict(numbers_dict or {})
        self.value: Any = broadcast_value

    @classmethod
    def constant_like(cls, const_number: Any, numbers_dict: NumbersDict) -> NumbersDict:
        """That number wherever `numbers_dict` has one."""
        broadcast_value = None if numbers_dict.value is None else const_number
        return cls(numbers_dict=dict.fromkeys(numbers_dict.dict, const_number), broadcast_value=broadcast_value)

    def copy(self) -> NumbersDict:
        return NumbersDict(self)

    def get(self, key: str, default: Any = None) -> Any:
        if self.value is not None:
            default = self.value
        return self.dict.get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        return self.dict.pop(key, *default)

    def keys(self) -> KeysView[str]:
        return self.dict.keys()

    @property
    def keys_set(self) -> set[str]:
        return set(self.dict)

    def items(self) -> ItemsView[str, Any]:
        return self.dict.items()

    def values(self) -> list[Any]:
        if self.value is None:
            return list(self.dict.values())
        return [*self.dict.values(), self.value]

    def has_values(self) -> bool:
        return bool(self.values())

    def max_value(self) -> Any:
        return builtins.max(self.values())

    def min_value(self) -> Any:
        return builtins.min(self.values())

    def any_compare(self, other: Any, cmp: Callable[[Any, Any], bool]) -> bool:
        """Whether `cmp` holds for some key that both sides have a number for."""
        return any(_combined(self, other, lambda a, b: a is not None and b is not None and cmp(a, b)).values())

    @staticmethod
    def max(items: Iterable[Any]) -> NumbersDict:
        return _extreme(items, builtins.max)

    @staticmethod
    def min(items: Iterable[Any]) -> NumbersDict:
        return _extreme(items, builtins.min)

    def __getitem__(self, key: str) -> Any:
        if self.value is None:
            return self.dict[key]
        return self.get(key)

    def __setitem__(self, key: str, number: Any) -> None:
        self.dict[key] = number

    def __delitem__(self, key: str) -> None:
        del self.dict[key]

    def __contains__(self, key: object) -> bool:
        return key in self.dict

    def __iter__(self) -> Iterator[str]:
        return iter(self.dict)

    def __bool__(self) -> bool:
        return any(self.values())

    def __eq__(self, other: object) -> bool:
        a, b = self, NumbersDict(other)
        same_broadcast = a.value is None or b.value is None or a.value == b.value
        same_keys = all(a.get(key) == b.get(key) for key in a.dict | b.dict)
        return same_keys and same_broadcast and a.has_values() == b.has_values()

    def __neg__(self) -> Any:
        return _combined(self, self, lambda number, _: -number)

    __add__, __radd__ = _both_ways(operator.add, 0)
    __sub__, __rsub__ = _both_ways(operator.sub, 0)
    __mul__, __rmul__ = _both_ways(operator.mul, 1)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv, 1)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv, 1)

    def __repr__(self) -> str:
        if self.dict and self.value is not None:
            return f"NumbersDict(numbers_dict={self.dict}, broadcast_value={self.value})"
        return f"NumbersDict({self.dict if self.value is None else self.value})"
