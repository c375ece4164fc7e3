"""Values as text: shortened for a log, or as Python source."""

import base64
import gzip
import pprint as standard_pprint
import sys
from collections.abc import Sized
from typing import IO, Any

import numpy as np


class _Settings:
    limit: float = 300
    as_bytes = False


def set_pretty_print_default_limit(limit: float) -> None:
    _Settings.limit = limit


def set_pretty_print_as_bytes(as_bytes: bool) -> None:
    """Makes `pretty_print` give arrays as an expression that restores their exact values."""
    _Settings.as_bytes = as_bytes


def pretty_print(obj: Any, limit: float | None = None) -> str:
    """The `repr`, cut to `limit` characters. An array's shape follows, or the length of what was cut."""
    if limit is None:
        limit = _Settings.limit
    is_array = isinstance(obj, np.ndarray)
    text = _packed(obj) if is_array and _Settings.as_bytes else repr(obj)
    is_cut = len(text) > limit
    if is_cut:
        text = text[: int(limit) - 3] + "..."
    if is_array:
        return f"{text}, shape={obj.shape}"
    if is_cut and isinstance(obj, Sized):
        return f"{text}, len = {len(obj)}"
    return text


def _packed(array: np.ndarray) -> str:
    code = base64.b64encode(gzip.compress(array.tobytes()))
    content = f"gzip.decompress(base64.decodebytes({code!r}))"
    return f"numpy.frombuffer({content}, dtype={str(array.dtype)!r}).reshape({array.shape})"


class _Printer(standard_pprint.PrettyPrinter):
    """Spells arrays out in full, where `repr` would shorten them."""

    def format(self, object: Any, context: dict[int, int], maxlevels: int, level: int) -> tuple[str, bool, bool]:
        if isinstance(object, np.ndarray):
            return f"numpy.array({object.tolist()!r}, dtype={str(object.dtype)!r})", True, False
        if isinstance(object, np.generic):
            return super().format(object.item(), context, maxlevels, level)
        return super().format(object, context, maxlevels, level)


def pformat(obj: Any) -> str:
    """Python source for `obj`, with dicts in their own order and a final newline."""
    return _Printer(width=120, sort_dicts=False).pformat(obj) + "\n"


def pprint(obj: Any, *, file: IO[str] | None = None) -> None:
    (file or sys.stdout).write(pformat(obj))
