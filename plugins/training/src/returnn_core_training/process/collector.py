"""Keeps Python's cycle collector from walking through the libraries while a task runs."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from returnn_core import Config


@contextmanager
def freezing_imports(config: Config) -> Iterator[None]:
    """Within the block, the collector passes over all objects that exist now. Enter it before models and data exist.

    A full collection with torch's objects halts all threads for 0.3 s, and short texts cause one every 40,000 lines.
    """
    if config.is_run_from_python:
        gc.collect()  # What earlier runs have left would keep its memory throughout.
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
