"""Calling functions that users define in a config."""

import secrets
from typing import Any

_EXTRA_KEYWORD = f"__fwd_compat_{secrets.token_hex(4)}"


def forward_compatible_kwargs() -> dict[str, Any]:
    """A keyword that nobody can name. It makes callbacks take `**kwargs`, so that later releases can pass more."""
    return {_EXTRA_KEYWORD: None}
