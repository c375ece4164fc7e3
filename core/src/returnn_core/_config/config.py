"""The config: a namespace of Python values, with checked access."""

import builtins
import numbers
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, TextIO, TypeVar, overload

from returnn_core._config import loading
from returnn_core._errors import UserError
from returnn_core._files.text import FilePath

T = TypeVar("T")

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Config:
    """Keys are the globals of the config files. Unknown keys are legal: they belong to the user.

    Values that arrive as text (`++key value`, or a file of `key value` lines) keep that text beside the value, so
    that `value` gives "007" where `int` gives 7.
    """

    def __init__(self, items: Mapping[str, Any] | None = None) -> None:
        self.module = types.ModuleType(loading.MODULE_NAME)
        self.typed_dict: dict[str, Any] = vars(self.module)
        self.typed_dict.clear()  # A module's own attributes come with the first Python file.
        self.typed_dict.update(items or {})
        self.texts: dict[str, tuple[str, Any]] = {}
        self.files: builtins.list[str] = []
        self.overridden: builtins.list[str] = []  # The keys that the command line or the caller of `run` has set.
        self.is_run_from_python = False  # By `run`, whose caller gets the result, and not as a command.

    def __getstate__(self) -> dict[str, Any]:
        items = {key: value for key, value in self.typed_dict.items() if key != "__builtins__"}
        return {"items": items, "texts": self.texts, "files": self.files}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Config.__init__(self, state["items"])
        self.texts, self.files = dict(state["texts"]), list(state["files"])

    def load_file(self, f: FilePath | TextIO) -> None:
        """Add the keys of a file in Python, in JSON, or of `key value` lines."""
        loading.load_file(self, f)

    def has(self, key: str) -> builtins.bool:
        return key in self.typed_dict or key in self.texts

    def set(self, key: str, value: Any) -> None:
        self.texts.pop(key, None)
        self.typed_dict[key] = value

    def update(self, d: Mapping[str, Any]) -> None:
        for key, value in d.items():
            self.set(key, value)

    def typed_value(self, key: str, default: Any = None, index: builtins.int | None = None) -> Any:
        if not self.has(key):
            return default
        value = self.typed_dict[key] if key in self.typed_dict else self.texts[key][1]
        return value[index] if index is not None and isinstance(value, list | tuple) else value

    def opt_typed_value(self, key: str, default: Any = None) -> Any:
        return self.typed_value(key, default)

    def is_true(self, key: str, default: builtins.bool = False) -> builtins.bool:
        return self.bool(key, default) if self._text(key) is not None else bool(self.typed_value(key, default))

    def value(self, key: str, default: T, index: builtins.int | None = None, list_join_str: str = ",") -> str | T:
        """The value as a string. Lists are joined, and a stored None gives the default."""
        value = self.typed_value(key)
        if value is None:
            return default
        if index is None:
            return list_join_str.join(map(str, self.list(key)))
        if isinstance(value, str):
            return value.split(",")[index]
        return str(self.list(key)[index])

    def int(self, key: str, default: T, index: builtins.int = 0) -> builtins.int | T:
        """A stored None comes back as None, here and in `float` and `bool`."""
        return self._checked(key, default, index, _to_int, "a whole number")  # type: ignore[no-any-return]

    def float(self, key: str, default: T, index: builtins.int = 0) -> builtins.float | T:
        return self._checked(key, default, index, _to_float, "a number")  # type: ignore[no-any-return]

    def bool(self, key: str, default: T, index: builtins.int = 0) -> builtins.bool | T:
        return self._checked(key, default, index, _to_bool, "True or False")  # type: ignore[no-any-return]

    def list(self, key: str, default: Any = None) -> builtins.list[Any]:
        """Always a list: a scalar is wrapped, and text is split at commas."""
        value = self.typed_value(key)
        text = self._text(key)
        if text is not None:
            return text.split(",")
        if value is None:
            value = default
        if value is None:
            return []
        return list(value) if isinstance(value, list | tuple) else [value]

    def int_list(self, key: str, default: Any = None) -> builtins.list[builtins.int]:
        return [self._convert(key, item, _to_int, "whole numbers") for item in self.list(key, default)]

    def float_list(self, key: str, default: Any = None) -> builtins.list[builtins.float]:
        return [self._convert(key, item, _to_float, "numbers") for item in self.list(key, default)]

    def _text(self, key: str) -> str | None:
        """The text that the key's current value came from, unless that spells out None or a container."""
        text, value = self.texts.get(key, ("", None))
        if value is None or text.lstrip().startswith(("[", "(", "{")):
            return None
        current = self.typed_dict.get(key, value)
        return text if type(current) is type(value) and current == value else None

    def _checked(self, key: str, default: Any, index: builtins.int, convert: Callable[[Any], Any], want: str) -> Any:
        if not self.has(key):
            return default
        if self.typed_value(key) is None:
            return None
        items = self.list(key)
        if not -len(items) <= index < len(items):
            raise UserError(f"The config key {key!r} is {items!r}, which has no item {index}. Use {want}.")
        return self._convert(key, items[index], convert, want)

    def _convert(self, key: str, value: Any, convert: Callable[[Any], T], want: str) -> T:
        try:
            return convert(value)
        except (TypeError, ValueError):
            raise UserError(f"The config key {key!r} is {value!r}. Use {want}.") from None


def _to_int(value: Any) -> int:
    if not isinstance(value, str | numbers.Integral):
        raise TypeError
    return int(value)


def _to_float(value: Any) -> float:
    return value if isinstance(value, int) else float(value)


def _to_bool(value: Any) -> bool:
    word = value.strip().lower() if isinstance(value, str) else ""
    return _TRUTH[word] if word in _TRUTH else bool(_to_int(value))


_global_config: Config | None = None


@overload
def get_global_config(
    *, raise_exception: Literal[True] = ..., auto_create: bool = ..., return_empty_if_none: bool = ...
) -> Config: ...
@overload
def get_global_config(
    *, raise_exception: bool, auto_create: bool = ..., return_empty_if_none: bool = ...
) -> Config | None: ...
def get_global_config(
    *, raise_exception: bool = True, auto_create: bool = False, return_empty_if_none: bool = False
) -> Config | None:
    """The active config. Without one: a new global config, an empty config, an error or None, as the flags say."""
    if _global_config is None and auto_create:
        set_global_config(Config())
    if _global_config is None and return_empty_if_none:
        return Config()
    if _global_config is None and raise_exception:
        raise RuntimeError("No config is active. Call set_global_config(), or pass return_empty_if_none=True.")
    return _global_config


def set_global_config(config: Config | None) -> None:
    """Make `config` the one that `get_global_config` returns, in all threads."""
    global _global_config
    _global_config = config


@contextmanager
def global_config_ctx(config: Config | None) -> Iterator[None]:
    """Make `config` the global one for the block."""
    previous = _global_config
    set_global_config(config)
    try:
        yield
    finally:
        set_global_config(previous)
