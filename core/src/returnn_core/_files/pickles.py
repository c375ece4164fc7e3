"""Pickles read as data: built-in containers and scalars only."""

import builtins
import collections
import io
import os
import pickle
from typing import Any

from returnn_core._errors import UserError
from returnn_core._files.text import MAX_FILE_BYTES, FilePath, read_bytes

_CONTAINERS = ("dict", "frozenset", "list", "set", "tuple")


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module in ("builtins", "__builtin__") and name in _CONTAINERS:
            return getattr(builtins, name)
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")


def is_pickle(path: FilePath) -> bool:
    return os.fspath(path).endswith((".pkl", ".pkl.gz"))


def read_pickle(path: FilePath, max_bytes: int = MAX_FILE_BYTES) -> Any:
    """The content of a pickle that holds only built-in containers and scalars. Nothing in it is executed."""
    content = read_bytes(path, max_bytes)
    try:
        return _DataUnpickler(io.BytesIO(content), encoding="utf-8").load()
    except Exception as error:  # Damaged pickles raise almost any type.
        raise UserError(
            f"Cannot read the pickle {os.fspath(path)}: {error}. "
            "Save it again with plain lists, dicts, strings and numbers only, or as text."
        ) from None
