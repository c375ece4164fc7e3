"""Dicts with special rules for their keys."""

from collections.abc import Hashable, Iterable, Iterator, MutableMapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NoReturn, Self


class DictRefKeys(MutableMapping[Any, Any]):
    """A mapping whose keys compare by identity, and so need not be hashable."""

    def __init__(self, items: Any = None, /, **kwargs: Any) -> None:
        self._pairs: dict[int, tuple[Any, Any]] = {}  # Holding the key keeps its id from being used again.
        self.update(items or (), **kwargs)

    def __getitem__(self, key: Any) -> Any:
        if id(key) not in self._pairs:
            raise KeyError(key)
        return self._pairs[id(key)][1]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._pairs[id(key)] = (key, value)

    def __delitem__(self, key: Any) -> None:
        if self._pairs.pop(id(key), None) is None:
            raise KeyError(key)

    def __iter__(self) -> Iterator[Any]:
        return (key for key, _ in self._pairs.values())

    def __len__(self) -> int:
        return len(self._pairs)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), None, None, iter(self._pairs.values())  # Copied keys have new ids.

    def __repr__(self) -> str:
        return f"DictRefKeys({list(self._pairs.values())})"


class FrozenDict(dict[Any, Any]):
    """A dict that can be hashed, and so cannot be changed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError("A FrozenDict cannot be changed. Change a copy from dict(...).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


def make_hashable(obj: Any) -> Any:
    """At any depth, dicts become FrozenDicts and lists become tuples."""
    if isinstance(obj, dict):
        return FrozenDict((make_hashable(key), make_hashable(value)) for key, value in obj.items())
    if isinstance(obj, list | tuple):
        return tuple(map(make_hashable, obj))
    if not isinstance(obj, Hashable):
        raise TypeError(f"A {type(obj).__name__} cannot be made hashable. Use dicts, lists and hashable values.")
    return obj


class CollectOutputsDict(dict[str, Any]):
    """Drops the keys that match none of the `fnmatch` patterns, so that a model keeps only the outputs it needs."""

    allowed_key_patterns: Sequence[str] | None = None  # None allows all.

    def __init__(self, *args: Any, allowed_key_patterns: Sequence[str] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.allowed_key_patterns = allowed_key_patterns

    def is_key_allowed(self, key: str) -> bool:
        if self.allowed_key_patterns is None:
            return True
        return any(fnmatchcase(key, pattern) for pattern in self.allowed_key_patterns)

    def __setitem__(self, key: str, value: Any) -> None:
        if self.is_key_allowed(key):
            super().__setitem__(key, value)

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self.get(key)

    def update(self, other: Any = (), /, **kwargs: Any) -> None:
        for key, value in dict(other, **kwargs).items():
            self[key] = value

    def __ior__(self, other: Iterable[Any]) -> Self:  # type: ignore[override, misc]
        self.update(other)
        return self
