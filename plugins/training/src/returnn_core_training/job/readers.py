"""Readers for `key`. Each takes the config and a key's name, and returns the checked value or raises a UserError."""

import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from returnn_core import Config, TensorDict, UserError
from returnn_core.kit import check_callback, check_options, error_context, suggest, whole_number
from returnn_core_training.job.section import Reader

__all__ = [
    "amount",
    "anything",
    "as_dict",
    "as_templates",
    "callback",
    "choice",
    "count",
    "mapping",
    "number",
    "options",
    "output_path",
    "switch",
    "templates",
    "text",
]

T = TypeVar("T")


def anything(config: Config, name: str) -> Any:
    """The value as it is."""
    return config.typed_value(name)


def switch(config: Config, name: str) -> bool:
    """True or False. Text such as "yes" from a command line counts."""
    return config.is_true(name)


def text(config: Config, name: str) -> str | None:
    """The value as a string, or None if that is empty."""
    return config.value(name, None) or None


def choice(*valid: str) -> Reader:
    """Makes a reader of one of these words."""

    def read(config: Config, name: str) -> str:
        word = config.value(name, "")
        if word not in valid:
            raise UserError(f"There is no {name} {word!r}. {suggest(word, valid)}")
        return word

    return read


def count(least: int | None = None) -> Reader:
    """Makes a reader of a whole number that is `least` or more."""

    def read(config: Config, name: str) -> int:
        _refuse_list(config, name)
        return whole_number(config.int(name, None), name, least)

    return read


def number(config: Config, name: str) -> float:
    """Any one number."""
    _refuse_list(config, name)
    return config.float(name, 0.0)


def amount(config: Config, name: str) -> float:
    """A positive number, or 0 for "off"."""
    value = number(config, name) or 0
    if not value >= 0:
        raise UserError(f"{name} is {value!r}. Use a positive number, or 0 to turn it off.")
    return value


def _refuse_list(config: Config, name: str) -> None:
    """The config would hand out the first item alone."""
    items = config.list(name)
    if len(items) > 1:
        raise UserError(f"{name} is {items!r:.80}. Use one number.")


def mapping(config: Config, name: str) -> dict[Any, Any]:
    """A copy of a dict."""
    return as_dict(config.typed_value(name), name)


def options(config: Config, name: str, kind: type[T], example: str) -> T:
    """A dict as the keyword arguments of `kind`. `example` shows such a dict, for the error."""
    given = config.typed_value(name)
    if not isinstance(given, Mapping):
        raise UserError(f"{name} is {given!r:.80}. Use a dict such as {example}.")
    check_options(kind, given, name)
    return kind(**given)


def callback(*keywords: str) -> Reader:
    """Makes a reader of a function that takes these keywords and `**kwargs`."""

    def read(config: Config, name: str) -> Callable[..., Any]:
        return check_callback(config.typed_value(name), name, keywords)

    return read


def output_path(config: Config, name: str) -> str | None:
    """A path that a training writes to. A global `model` that holds a network would give files named after its repr."""
    value = config.typed_value(name)
    is_path = isinstance(value, str | os.PathLike | numbers.Real) and not isinstance(value, bool)
    if not is_path and config.value("task", "train") == "train":
        raise UserError(f"{name} is of the type {type(value).__name__}. Use a path, or None. The name is a config key.")
    return text(config, name)


def templates(config: Config, name: str) -> TensorDict:
    """Tensors without values, described as in `extern_data`."""
    return as_templates(config.typed_value(name), name)


def as_dict(value: Any, name: str) -> dict[Any, Any]:
    """What `mapping` does, for a value inside a key. None gives an empty dict."""
    if value is not None and not isinstance(value, Mapping):
        raise UserError(f"{name} is {value!r:.80}. Use a dict.")
    return dict(value or {})


def as_templates(entries: Any, name: str) -> TensorDict:
    """What `templates` does, for a value that a function has returned."""
    if not isinstance(entries, TensorDict):
        entries = as_dict(entries, name)
    result = TensorDict()
    with error_context(name):
        result.update(entries, auto_convert=True)
    return result
