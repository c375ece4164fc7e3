"""How a sub-dataset gets its `CachedFile`s, depending on why it is opened."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from returnn_core import CachedFile
from returnn_core.kit import Cache, holding_files_with


class NotNowError(Exception):
    """Opening ahead has to wait: the cache has no room yet, or the epoch is no longer wanted."""


def holding_for_trial(cache: Cache | None) -> AbstractContextManager[None]:
    """Describing streams reads a few blocks, which is not worth a copy. Only URLs need one."""
    if cache is None:
        return holding_files_with(None)

    def hold(file: CachedFile) -> AbstractContextManager[str]:
        name = os.fspath(file.filename)
        if os.path.exists(name):
            return nullcontext(name)
        return cache.hold(file)

    return holding_files_with(hold)


def holding_for_epoch(cache: Cache | None, stop: threading.Event | None) -> AbstractContextManager[None]:
    """`stop` is given when opening ahead. A full cache then means trying again later, not reading the source."""
    if cache is None:
        return holding_files_with(None)
    if stop is None:
        return holding_files_with(cache.hold)

    @contextmanager
    def hold(file: CachedFile) -> Iterator[str]:
        if stop.is_set():
            raise NotNowError
        holding = cache.hold_ahead(file, stop) if hasattr(cache, "hold_ahead") else cache.hold(file)
        with holding as path:
            if path is None:
                raise NotNowError
            yield path

    return holding_files_with(hold)
