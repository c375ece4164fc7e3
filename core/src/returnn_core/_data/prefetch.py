"""Working ahead of a consumer in threads, without changing the order of results or errors."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import islice
from typing import Any, TypeVar

from returnn_core._config.config import get_global_config
from returnn_core._errors import UserError
from returnn_core._tensor.run_context import keep_thread_out_of_steps

T = TypeVar("T")
R = TypeVar("R")

_MAX_DEFAULT_THREADS = 8  # Beyond this, threads mostly queue for the interpreter lock.
_END: Any = object()


def data_threads() -> int:
    """The config's `num_data_threads`, else the CPUs that we may use. Not OMP_NUM_THREADS, which torchrun sets to 1."""
    threads = get_global_config(return_empty_if_none=True).int("num_data_threads", None)
    if threads is None:
        cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(cpus, _MAX_DEFAULT_THREADS)
    if threads < 0:
        raise UserError(f"num_data_threads is {threads}. Use 0 to read in the main thread, or more.")
    return threads


def ordered_map(function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """Like `map`, with at most twice `threads` calls under way. Closing it waits for those that have begun."""
    if threads == 0:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="data-reader", initializer=keep_thread_out_of_steps)

    def submitted() -> Iterator[Future[R]]:
        try:
            yield from (pool.submit(function, item) for item in items)
        except Exception as error:  # It comes in its place, after the results before it.
            failed: Future[R] = Future()
            failed.set_exception(error)
            yield failed

    try:
        futures = submitted()
        pending = deque(islice(futures, 2 * threads))
        while pending:
            result = pending.popleft().result()
            pending.extend(islice(futures, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def in_background(items: Generator[T, None, None], depth: int) -> Generator[T, None, None]:
    """The items of a generator that runs in a thread of its own, up to `depth` items ahead."""
    results: queue.Queue[tuple[T, BaseException | None]] = queue.Queue(depth)
    stop = threading.Event()

    def produce() -> None:
        keep_thread_out_of_steps()
        try:
            with closing(items):
                for item in items:
                    results.put((item, None))
                    if stop.is_set():
                        return
            results.put((_END, None))
        except BaseException as error:
            results.put((_END, error))

    thread = threading.Thread(target=produce, name="data-batcher", daemon=True)
    thread.start()
    try:
        while (result := results.get())[0] is not _END:
            yield result[0]
        if result[1] is not None:
            raise result[1]
    finally:
        stop.set()
        while thread.is_alive() and threading.main_thread().is_alive():  # At exit, daemon threads no longer run.
            with suppress(queue.Empty):
                results.get_nowait()
            thread.join(0.005)
