"""Importing large libraries late, and quickly."""

import gc
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_RARELY = 1_000_000  # New objects between collections. Not never, as a config may compute a lot.


def lazy_exports(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for a plugin's package, which imports each name on first use so that commands start quickly.

    `modules` maps each exported name to its module within the package.
    """

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{package}.{modules[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return load


@contextmanager
def importing_much() -> Iterator[None]:
    """For a block that imports torch or the like, of whose time the cycle collector would take a fifth."""
    before = gc.get_threshold()
    gc.set_threshold(_RARELY, *before[1:])
    try:
        yield
    finally:
        if gc.get_threshold() == (_RARELY, *before[1:]):  # Else the user's code has chosen its own.
            gc.set_threshold(*before)
        if not gc.get_freeze_count():
            # Moves the new objects to the oldest generation at once, where they would arrive after two passes.
            gc.freeze()
            gc.unfreeze()
