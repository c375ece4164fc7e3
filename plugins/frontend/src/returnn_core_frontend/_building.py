"""Dicts that describe a class and its options. The names in them enter job hashes, so they are RETURNN's."""

import functools
import importlib
from collections.abc import Mapping
from typing import Any

from returnn_core import UserError

__all__ = ["build_dict", "build_from_dict", "resolve_name"]

_RF = "returnn_core_frontend"
_PACKAGES = {"returnn.torch.frontend.bridge": f"{_RF}.bridge", "returnn.frontend": _RF}


def build_dict(cls: Any, **kwargs: Any) -> dict[str, Any]:
    """A dict that names the class or function and holds its options, for `build_from_dict`."""
    if not hasattr(cls, "__name__"):
        raise UserError(f"build_dict got {cls!r:.80}. Pass a class or function, and its options as keywords.")
    name = cls.__name__
    if getattr(importlib.import_module(_RF), name, None) is cls:
        return {"class": f"rf.{name}", **kwargs}
    path = f"{cls.__module__}.{cls.__qualname__}"
    return {"class": _with_package(path, {ours: theirs for theirs, ours in _PACKAGES.items()}), **kwargs}


def build_from_dict(d: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
    """An instance of the class. A function is returned as it is, or as a partial if there are arguments."""
    if "class" not in d:
        raise UserError(f"{d!r} has no entry 'class'. Make the dict with rf.build_dict(cls, **options).")
    options = {**d, **kwargs}
    named = options.pop("class")
    factory = resolve_name(named) if isinstance(named, str) else named
    if isinstance(factory, type):
        return factory(*args, **options)
    if args or options:
        return functools.partial(factory, *args, **options)
    return factory


def _with_package(path: str, replacements: Mapping[str, str]) -> str:
    for old, new in replacements.items():
        if path.startswith(f"{old}."):
            return new + path.removeprefix(old)
    return path


def resolve_name(name: str) -> Any:
    """The class or function that the entry "class" of such a dict names."""
    paths = [_with_package(name, {"rf": _RF, **_PACKAGES}), name]
    if name.startswith("returnn.frontend.") and name.count(".") == 3:  # By the module that defines it in RETURNN.
        paths.append(f"{_RF}.{name.rpartition('.')[2]}")
    for path in paths:
        found = _imported(path.split("."))
        if found is not None:
            return found
    raise UserError(f"The class {name!r} was not found. Use 'rf.<name>' or a dotted path that can be imported.")


def _imported(parts: list[str]) -> Any:
    for cut in range(len(parts) - 1, 0, -1):
        module = ".".join(parts[:cut])
        try:
            return functools.reduce(getattr, parts[cut:], importlib.import_module(module))
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise  # The module is there, but one of its own imports is not.
        except AttributeError:
            break
    return None
