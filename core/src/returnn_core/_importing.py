"""Importing large libraries quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_RARELY = 1_000_000  # New objects between collections. Not never, as a config may compute a lot.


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
