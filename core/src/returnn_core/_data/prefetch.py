"""Working ahead of a consumer in threads, without changing the order of results or errors."""

import functools
import os
import queue
import resource
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from returnn_core._config.config import get_global_config
from returnn_core._errors import UserError

T = TypeVar("T")
R = TypeVar("R")
S = TypeVar("S", bound=Sized)

_MAX_DEFAULT_THREADS = 8  # Beyond this, threads mostly queue for the interpreter lock.
_QUICK_CALL_SECONDS = 0.0005  # Up to here, passing the interpreter lock to and fro costs more than a thread hides.
_TINY_SEQ_SECONDS = 0.00002  # The same holds for a call of many reads that are each this short.
_MAX_DELAY_SECONDS, _MAX_CREDIT_SECONDS = 0.005, 0.05  # Quick calls make up for an odd slow one.
_QUICK_SEQ_SECONDS = 0.00025  # Such reads neither wait nor compute for long without that lock, so one thread is enough.
_FIRST_ROUND, _LONGEST_ROUND = 32, 1024
_LARGEST_REUSED_BYTES = 30 << 20  # glibc adapts to blocks of up to 32 MiB.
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


@functools.cache
def reuse_freed_memory() -> None:
    """glibc returns freed memory to the kernel unless it has seen larger blocks, and reads then fault it in anew.

    That costs audio features a quarter of their time. One large block, never touched, moves its thresholds up.
    """
    np.empty(_LARGEST_REUSED_BYTES, np.uint8)


def ordered_map(function: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """Like `map`, with at most twice `threads` calls under way. Closing it waits for those that have begun."""
    if threads == 0:
        yield from map(function, items)
        return
    remaining = iter(items)
    pool = ThreadPoolExecutor(threads, thread_name_prefix="data-reader")
    try:
        pending: deque[Future[R]] = deque(pool.submit(function, item) for item in islice(remaining, 2 * threads))
        while pending:
            result = pending.popleft().result()
            pending.extend(pool.submit(function, item) for item in islice(remaining, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def paced_map(read: Callable[[S], R], items: Iterable[S], most_threads: int) -> Generator[R, None, None]:
    """`ordered_map` for reads of sequences, with only as many threads as pay: none, one or `most_threads`.

    Beside other threads, a read's duration includes their turns with the interpreter lock. So it is measured in the
    consumer's thread, between ever longer rounds of reading ahead.
    """
    remaining, round_size = iter(items), _FIRST_ROUND
    delay, own_reads = 0.0, 0
    for item in remaining:
        result, seconds = _timed(read, item)
        yield result
        del result
        allowed = min(max(_QUICK_CALL_SECONDS, len(item) * _TINY_SEQ_SECONDS), _MAX_DELAY_SECONDS)
        delay, own_reads = max(-_MAX_CREDIT_SECONDS, delay + seconds - allowed), own_reads + 1
        if most_threads and delay > _MAX_DELAY_SECONDS:
            round_size = _FIRST_ROUND if own_reads > _FIRST_ROUND else round_size  # This may be a single hiccup.
            threads = 1 if seconds < len(item) * _QUICK_SEQ_SECONDS else most_threads
            yield from ordered_map(read, islice(remaining, round_size), threads)
            delay, own_reads, round_size = 0.0, 0, min(4 * round_size, _LONGEST_ROUND)


def _timed(read: Callable[[S], R], item: S) -> tuple[R, float]:
    """A read that never waited counts with its CPU time: on a busy machine, more threads would only make it worse."""
    waits, cpu_began, began = _waits(), time.thread_time(), time.perf_counter()
    result = read(item)
    waited = waits is None or _waits() != waits
    return result, time.perf_counter() - began if waited else time.thread_time() - cpu_began


def _waits() -> int | None:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw if hasattr(resource, "RUSAGE_THREAD") else None


def in_background(items: Generator[T, None, None], depth: int) -> Generator[T, None, None]:
    """Run a generator in a thread of its own, up to `depth` items ahead."""
    results: queue.Queue[tuple[T, BaseException | None]] = queue.Queue(depth)
    stop = threading.Event()

    def produce() -> None:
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
