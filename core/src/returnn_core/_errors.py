"""The exception for users' mistakes, and the helpers that word it."""

import difflib
import inspect
import numbers
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class UserError(Exception):
    """A mistake in a config, a command line or a data file. The command line prints it without a traceback.

    The message says what is wrong, where, and what to do.
    """

    parts: tuple[str, ...] = ()  # The single messages, if `try_each` has joined several in this error.


class BadSequenceError(UserError):
    """One sequence cannot be read, while others may be fine. `skip_bad_seqs` lets an epoch pass over these."""


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Put `place` in front of the message of any UserError from the block.

    A message that already starts with the same place, or one inside it ("train.audio" in "train"), stays as it is.
    """
    try:
        yield
    except UserError as error:
        if not str(error).startswith(place.rstrip("'")):
            error.args = (f"{place}: {error}",)
            error.parts = tuple(p if p.startswith(place.rstrip("'")) else f"{place}: {p}" for p in error.parts)
        raise


def try_each(function: Callable[[T], R], items: Iterable[T], summary: str = "faults") -> list[R]:
    """The function's results. It sees all items even if some fail, and one UserError then names every failure."""
    results, errors = [], []
    for item in items:
        try:
            results.append(function(item))
        except UserError as error:
            errors.append(error)
    if len(errors) > 1:
        parts = tuple(dict.fromkeys(part for error in errors for part in error.parts or [str(error)]))
        if len(parts) > 1:
            joined = UserError("\n  ".join([f"{len(parts)} {summary}:", *parts]))
            joined.parts = parts
            raise joined
    if errors:
        raise errors[0]
    return results


def nearest(name: object, valid: Iterable[object], cutoff: float = 0.6) -> str | None:
    by_lower_case = {str(candidate).lower(): str(candidate) for candidate in valid}
    matches = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggest(name: object, valid: Iterable[object]) -> str:
    """A sentence with the valid name that is nearest to `name`, or else with the valid names."""
    names = sorted(map(str, valid))
    if not names:
        return "There are none to choose from."
    match = nearest(name, names)
    if match:
        return f"Did you mean {match!r}?"
    return f"Choose from {examples(names, 30)}."


def examples(items: Collection[object], most: int = 3) -> str:
    """The first few items, for a message."""
    shown = ", ".join(repr(item) for item in islice(items, most))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def whole_number(value: Any, name: str, least: int | None = None) -> int:
    """`value` as an int. Raises a UserError about `name` unless it is a whole number of at least `least`."""
    if least is None and not isinstance(value, numbers.Integral):
        raise UserError(f"{name} is {value!r:.80}. Use a whole number.")
    if least is not None and not (isinstance(value, numbers.Integral) and int(value) >= least):
        raise UserError(f"{name} is {value!r:.80}. Use a whole number that is {least} or more.")
    return int(value)


def check_options(factory: Callable[..., Any], options: Mapping[str, Any], what: str, also: Iterable[str] = ()) -> None:
    """Refuse `options` unless `factory` can be called with them. Names in `also` are only suggested.

    A class whose constructor takes `**kwargs` is taken to hand them to its base class, if it has one.
    """
    own, takes_any = _keywords(factory)
    known = set(own)
    for base in getattr(factory, "__mro__", ())[1:-1]:
        if takes_any and "__init__" in vars(base):
            inherited, takes_any = _keywords(base)
            known |= inherited.keys()
    for name in options:
        if name not in known and not takes_any:
            raise UserError(f"{what} has no option {name!r}. {suggest(name, {*known, *also})}")
    missing = [name for name, p in own.items() if p.default is p.empty and name not in options]
    if missing:
        raise UserError(f"{what} needs the option {' and '.join(map(repr, missing))}.")


def _keywords(factory: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    parameters = inspect.signature(factory).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    return named, any(p.kind is p.VAR_KEYWORD for p in parameters)
