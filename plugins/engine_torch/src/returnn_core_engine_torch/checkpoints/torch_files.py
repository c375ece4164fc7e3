"""Reading torch files without executing them, and keeping what we write readable that way."""

import argparse
import os
import pickle
import re
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from returnn_core import UserError
from returnn_core.kit import require_file
from returnn_core_engine_torch.checkpoints.manifest import DamagedError
from returnn_core_engine_torch.checkpoints.unit import MODEL, verify_file

_DROPPED: Any = object()
# What torch's unpickler runs into in a damaged file that has no checksums.
_DAMAGE = (
    *(pickle.UnpicklingError, struct.error, EOFError, RuntimeError),
    *(AssertionError, AttributeError, LookupError, TypeError, ValueError),
)


def model_path(name: Any) -> str:
    """The file that `name` means, with or without its `.pt`."""
    name = os.fspath(name) if isinstance(name, os.PathLike) else name
    complete = not isinstance(name, str) or os.path.isfile(name) or name.endswith((MODEL, ".safetensors"))
    return require_file(name if complete else name + MODEL)


def read_verified(path: str) -> Any:
    if path.endswith(".safetensors"):
        return _read_safetensors(path)
    real_path = os.path.realpath(path) if os.path.islink(path) else path
    stem = real_path.removesuffix(MODEL)
    try:
        verify_file(stem, real_path.removeprefix(stem))
    except DamagedError as error:
        raise DamagedError(
            f"{error} Restore it or use another checkpoint. If you changed it on purpose, delete its manifest."
        ) from None
    return read_torch_file(path)


def read_torch_file(path: str) -> Any:
    try:
        with torch.serialization.safe_globals(_harmless_globals()):
            return torch.load(path, map_location="cpu", weights_only=True)
    except _DAMAGE as error:
        if foreign := re.search(r"GLOBAL (\S+)", str(error)):
            raise UserError(
                f"{path} holds an object of the kind {foreign[1]}, and loading it could run code. "
                "If you trust the file, call torch.serialization.add_safe_globals([that class]) in the config."
            ) from None
        raise UserError(f"Cannot read {path} as a torch file ({type(error).__name__}). Restore it.") from None


def _harmless_globals() -> list[Any]:
    """NumPy numbers get into checkpoints through learning rates, and namespaces through other toolkits."""
    makers = [np.float64().__reduce__()[0], np.empty(0).__reduce__()[0]]
    named = [(f, f"numpy.{core}.multiarray.{getattr(f, '__name__', '')}") for f in makers for core in ("core", "_core")]
    return [*named, np.ndarray, np.dtype, *(type(np.dtype(code)) for code in "?bBhHiIlLefd"), argparse.Namespace]


def _read_safetensors(path: str) -> dict[str, Any]:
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
    return {key: plain for key, value in options.items() if (plain := _plain(value)) is not _DROPPED}


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return plain_values(value)
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value]
        return _DROPPED if any(item is _DROPPED for item in items) else items if isinstance(value, list) else (*items,)
    return value if isinstance(value, int | float | str | torch.Tensor | torch.dtype | None) else _DROPPED
