"""The workers of one dataset."""

import queue
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from returnn_core.kit import in_background, log
from returnn_core_datasets_meta.workers.child import set_up
from returnn_core_datasets_meta.workers.process import Remote, Worker
from returnn_core_datasets_meta.workers.shipping import pack_global_config

T = TypeVar("T")
R = TypeVar("R")

_PATIENCE_SECONDS = 2.0
_BLOCK_SECONDS = 0.02  # Long enough to hide the cost of a message, short enough to keep the parent supplied.
BLOCK_SIZE = 16
_REPEAT_SECONDS = 10.0


class Pool:
    def __init__(self, dataset_name: str, size: int) -> None:
        self.workers: list[Worker] = []
        self.close = weakref.finalize(self, _end, self.workers)  # Runs once, at the latest on exit.
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        self.readers = size + 1  # A thread for each worker, and one that has the next request ready.
        try:
            repeats = _Repeats()
            for number in range(size):
                self.workers.append(
                    Worker(f"Worker {number} of the dataset {dataset_name!r}", partial(repeats.has, number))
                )
                self._idle.put(number)
            config = pack_global_config()
            at_once(lambda worker: worker.call(set_up, config, log.getEffectiveLevel()), self.workers)
        except BaseException:
            self.close()
            raise

    def call_any(self, replicas: Sequence[Remote], function: Callable[..., Any], *arguments: Any) -> Any:
        """Call whichever worker is free. `replicas` has the same object in each."""
        number = self._idle.get()
        try:
            return replicas[number].call(function, *arguments)
        finally:
            self._idle.put(number)


def _end(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.ask_to_end()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for worker in workers:
        worker.end(max(deadline - time.monotonic(), 0))


class _Repeats:
    """All workers open and plan the same dataset, and would say the same about it."""

    def __init__(self) -> None:
        self._said: dict[str, tuple[int, float]] = {}
        self._lock = threading.Lock()

    def has(self, worker: int, text: str) -> bool:
        with self._lock:
            now = time.monotonic()
            self._said = {line: by for line, by in self._said.items() if now - by[1] < _REPEAT_SECONDS}
            return self._said.setdefault(text, (worker, now))[0] != worker


def at_once(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`map` with a thread for each item. The first error is raised without waiting for the other calls."""
    executor = ThreadPoolExecutor(len(items), thread_name_prefix="worker-caller")
    try:
        futures = [executor.submit(function, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        executor.shutdown(wait=False)


def in_blocks(items: Generator[T, None, None]) -> Generator[list[T], None, None]:
    """For `fetch`: what is ready within a moment. An error comes after all items before it."""
    block: list[T] = []
    with closing(items):
        began = time.monotonic()
        try:
            for item in items:
                block.append(item)
                if len(block) >= BLOCK_SIZE or time.monotonic() - began > _BLOCK_SECONDS:
                    yield block
                    block, began = [], time.monotonic()
        except Exception:
            yield block
            raise
    yield block


def fetch(blocks: Remote, ahead: int, answer: Callable[[], Any] | None = None) -> Generator[Any, None, None]:
    """The items of an `in_blocks` generator in a worker, which a thread keeps busy."""

    def received() -> Generator[list[Any], None, None]:
        while (block := blocks.call(_next_block, answer=answer)) is not None:
            yield block

    with closing(in_background(received(), 1 + ahead // BLOCK_SIZE)) as arrived:
        for block in arrived:
            yield from block


def _next_block(blocks: Iterator[list[T]]) -> list[T] | None:
    return next(blocks, None)
