"""Reading torch files without executing them, and keeping what we write readable that way."""

import argparse
import pickle
import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from returnn_core import UserError

_DROPPED: Any = object()
# What torch's unpickler runs into in a damaged file that has no checksums.
_DAMAGE = (
    pickle.UnpicklingError,
    struct.error,
    AssertionError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


class _Unread:
    """Stands for a pickled class, function or object that is neither imported nor run."""

    def __init__(self, *_arguments: Any) -> None:
        pass

    def __setstate__(self, _state: Any) -> None:
        pass


def read_torch_file(path: str) -> Any:
    try:
        return _load(path)
    except _DAMAGE as error:
        foreign = re.search(r"GLOBAL (\S+)", str(error))
        if not foreign:
            raise UserError(f"Cannot read {path} as a torch file ({type(error).__name__}). Restore it.") from None
    content = _read_without_pickled_options(path)
    if content is None:
        raise UserError(
            f"{path} holds an object of the kind {foreign[1]}, and loading it could run code. "
            "If you trust the file, call torch.serialization.add_safe_globals([that class]) in the config."
        )
    return content


def _load(path: str, unread: Sequence[str] = ()) -> Any:
    with torch.serialization.safe_globals([*_harmless_globals(), *((_Unread, name) for name in unread)]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _read_without_pickled_options(path: str) -> dict[str, Any] | None:
    """Older releases of RETURNN pickle the optimizer's options whole. The config supplies those anew.

    None if it is no optimizer file, or has foreign objects in other places.
    """
    try:
        with torch.serialization.safe_globals(_harmless_globals()):
            foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        content: dict[str, Any] = _load(path, foreign)
        state_dict = content.get("optimizer", content)
        state_dict["param_groups"] = [plain_values(group) for group in state_dict["param_groups"]]
    except _DAMAGE:
        return None
    content.pop("optimizer_opts", None)
    if _holds_unread(content):
        return None
    return content


def _holds_unread(value: Any) -> bool:
    if isinstance(value, Mapping):
        return _holds_unread(list(value.items()))
    if isinstance(value, list | tuple | set):
        return any(map(_holds_unread, value))
    return value is _Unread or isinstance(value, _Unread)


def _harmless_globals() -> list[Any]:
    """NumPy numbers get into checkpoints through learning rates, and namespaces through other toolkits."""
    makers = [np.float64().__reduce__()[0], np.empty(0).__reduce__()[0]]
    named = [(f, f"numpy.{core}.multiarray.{getattr(f, '__name__', '')}") for f in makers for core in ("core", "_core")]
    return [*named, np.ndarray, np.dtype, *(type(np.dtype(code)) for code in "?bBhHiIlLefd"), argparse.Namespace]


def read_safetensors(path: str) -> dict[str, Any]:
    try:
        from safetensors import SafetensorError
        from safetensors.torch import load_file
    except ImportError:
        raise UserError(f"Reading {path} needs the library safetensors. Run: pip install safetensors") from None
    try:
        return load_file(path)
    except SafetensorError as error:
        raise UserError(f"Cannot read {path}: {error}. Restore it.") from None


def plain_values(options: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that load with `weights_only`: NumPy numbers become Python's, classes and functions are left out."""
    converted = {key: _plain(value) for key, value in options.items()}
    return {key: value for key, value in converted.items() if value is not _DROPPED}


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return plain_values(value)
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value]
        if any(item is _DROPPED for item in items):
            return _DROPPED
        if isinstance(value, list):
            return items
        return tuple(items)
    if isinstance(value, int | float | str | torch.Tensor | torch.dtype | None):
        return value
    return _DROPPED
