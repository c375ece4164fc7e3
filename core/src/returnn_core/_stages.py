"""Where the data path spends its time. Marking a stage costs one call unless `returnn-core profile` is recording."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

T = TypeVar("T")

_END: Any = object()
_watcher: Callable[[str], AbstractContextManager[Any]] = nullcontext


def stage(name: str) -> AbstractContextManager[None]:
    """Count the block's time under `name`, apart from that of the stages within it. Do not `yield` inside the block."""
    return _watcher(name)


def staged(name: str, items: Iterable[T]) -> Iterable[T]:
    """`items`, with the time that it takes to get each counted under `name`."""
    return items if _watcher is nullcontext else _staged(name, iter(items))


def _staged(name: str, items: Iterator[T]) -> Iterator[T]:
    while True:
        with stage(name):
            item = next(items, _END)
        if item is _END:
            return
        yield item


@contextmanager
def watching_stages(watcher: Callable[[str], AbstractContextManager[Any]]) -> Iterator[None]:
    """Within the block, each stage of each thread runs inside `watcher(name)`."""
    global _watcher
    _watcher = watcher
    try:
        yield
    finally:
        _watcher = nullcontext
