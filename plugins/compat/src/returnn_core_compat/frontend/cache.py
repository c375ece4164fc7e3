"""`rf._cache.Cache`: room for values that each layer of a model would compute again, such as position encodings."""

import weakref
from collections import OrderedDict
from typing import Any

from returnn_core import Dim
from returnn_core.kit import current_run_context


class Cache:
    """Holds the `max_size` values that were used last. A key is hashable, and may be a tuple that holds dims.

    A value under a key with a dynamic dim lasts for its step only, as the next batch has other sizes.
    """

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._entries: OrderedDict[Any, tuple[Any, weakref.ref[Any] | None]] = OrderedDict()

    def get(self, key: Any, default: Any = None) -> Any:
        if key not in self._entries:
            return default
        value, step = self._entries[key]
        if step is not None and (step() is None or step() is not current_run_context()):
            del self._entries[key]
            return default
        self._entries.move_to_end(key)
        return value

    def set(self, key: Any, value: Any) -> None:
        context = current_run_context()
        step = weakref.ref(context) if context is not None and _has_dynamic_dim(key) else None
        self._entries[key] = (value, step)
        self._entries.move_to_end(key)
        if len(self._entries) > self._max_size:
            self._entries.popitem(last=False)


def _has_dynamic_dim(key: Any) -> bool:
    if isinstance(key, tuple):
        return any(map(_has_dynamic_dim, key))
    return isinstance(key, Dim) and key.is_dynamic()
