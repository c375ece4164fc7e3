"""Text processors: a function, a name, or a list of these, applied to text before it is encoded."""

import ast
import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

from returnn_core._errors import UserError, suggest
from returnn_core._plugins.install_hints import known_offers
from returnn_core._plugins.registry import get_registry

TextProcessor = Callable[[str], str]


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def _basic_cleaners(text: str) -> str:
    return _collapse_whitespace(text.lower())


def _lowercase_keep_special(text: str) -> str:
    """Words that begin with a mark such as [NOISE] or <UNK> stay as they are."""
    return re.sub(r"(?<!\S)(?!\[\S*\]|<\S*>)\S+", lambda word: word[0].lower(), text)


def _remove_chars(chars: Iterable[str], text: str) -> str:
    for char in chars:
        text = text.replace(char, "")
    return text


def _replace(old: str, new: str, text: str) -> str:
    return text.replace(old, new)


def _chain(processors: list[TextProcessor], text: str) -> str:
    for processor in processors:
        text = processor(text)
    return text


_NAMED: dict[str, TextProcessor] = {
    "lowercase": str.lower,
    "collapse_whitespace": _collapse_whitespace,
    "basic_cleaners": _basic_cleaners,
    "lowercase_keep_special": _lowercase_keep_special,
}
_FORMS = [*_NAMED, "get_remove_chars(chars)", "get_replace(old, new)"]


def text_processor(spec: Any) -> TextProcessor:
    """The function that `spec` describes. None gives one that changes nothing."""
    if callable(spec):
        processor: TextProcessor = spec
        return processor
    if spec is None or isinstance(spec, list | tuple):
        return functools.partial(_chain, [text_processor(item) for item in spec or ()])
    if isinstance(spec, str) and spec in _NAMED:
        return _NAMED[spec]
    offered = {*get_registry().names("text_processors"), *known_offers("text_processors")}
    if str(spec) in offered:
        return text_processor(get_registry().load("text_processors", spec))
    match _parse_call(str(spec)):
        case "get_remove_chars", [str() | list() | tuple() as chars]:
            return functools.partial(_remove_chars, chars)
        case "get_replace", [str(old), str(new)]:
            return functools.partial(_replace, old, new)
    raise UserError(f"There is no text processor {spec!r}. {suggest(spec, [*_FORMS, *offered])} A function works too.")


def _parse_call(text: str) -> tuple[str, list[Any]] | None:
    try:
        match ast.parse(text.strip(), mode="eval").body:
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return name, [ast.literal_eval(argument) for argument in arguments]
    except (SyntaxError, ValueError):
        pass
    return None
