"""Calling functions that users define in a config."""

import inspect
import secrets
from collections.abc import Callable, Sequence
from typing import Any

from returnn_core._errors import UserError

_EXTRA_KEYWORD = f"__fwd_compat_{secrets.token_hex(4)}"


def forward_compatible_kwargs() -> dict[str, Any]:
    """A keyword that nobody can name. It makes callbacks take `**kwargs`, so that later releases can pass more."""
    return {_EXTRA_KEYWORD: None}


def check_callback(
    function: Any, name: str, keywords: Sequence[str], *, positional: Sequence[str] = (), needs_kwargs: bool = True
) -> Callable[..., Any]:
    """Return `function` if it can be called with these arguments. Else raise a UserError that shows how to write it.

    `name` is the config key or option that holds it. With `needs_kwargs`, it also has to take `**kwargs`.
    """
    parameters = list(positional)
    if keywords:
        parameters += ["*", *keywords]
    if needs_kwargs:
        parameters.append("**kwargs")
    form = f"{name}({', '.join(parameters)})"
    if not callable(function):
        raise UserError(f"{name} is {function!r:.80}. Use a function: {form}.")
    checked: Callable[..., Any] = function
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # Some compiled functions do not tell their signature.
        return checked
    if needs_kwargs and not any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
        raise UserError(f"{name} has to accept further keywords, so that more can be passed later. Write it as {form}.")
    try:
        signature.bind(*positional, **dict.fromkeys(keywords))
    except TypeError as error:
        noun = "keyword" if len(keywords) == 1 else "keywords"
        given = f" with the {noun} {', '.join(keywords)}" if keywords else ""
        raise UserError(f"{name} cannot be called{given}: {error}. Write it as {form}.") from None
    return checked
