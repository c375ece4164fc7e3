"""Tunings for speed and memory. None changes a result, and each has a row in benchmarks/suites/tuning.py."""

import functools
import resource
import time
import weakref
from collections.abc import Callable, Generator, Iterable, Sized
from itertools import islice
from typing import TypeVar

import numpy as np

from returnn_core._data.prefetch import ordered_map

R = TypeVar("R")
S = TypeVar("S", bound=Sized)

_QUICK_CALL_SECONDS = 0.0005  # Up to here, passing the interpreter lock to and fro costs more than a thread hides.
_TINY_SEQ_SECONDS = 0.00002  # The same holds for a call of many reads that are each this short.
_MAX_DELAY_SECONDS, _MAX_CREDIT_SECONDS = 0.005, 0.05  # Quick calls make up for an odd slow one.
_QUICK_SEQ_SECONDS = 0.00025  # Such reads neither wait nor compute for long without that lock, so one thread is enough.
_FIRST_ROUND, _LONGEST_ROUND = 32, 1024
_LARGEST_REUSED_BYTES = 30 << 20  # glibc adapts to blocks of up to 32 MiB.


@functools.cache
def reuse_freed_memory() -> None:
    """glibc returns freed memory to the kernel unless it has seen larger blocks, and reads then fault it in anew.

    That costs audio features a quarter of their time. One large block, never touched, moves its thresholds up.
    """
    np.empty(_LARGEST_REUSED_BYTES, np.uint8)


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
        delay = max(-_MAX_CREDIT_SECONDS, delay + seconds - allowed)
        own_reads += 1
        if most_threads and delay > _MAX_DELAY_SECONDS:
            if own_reads > _FIRST_ROUND:  # This may be a single hiccup.
                round_size = _FIRST_ROUND
            threads = 1 if seconds < len(item) * _QUICK_SEQ_SECONDS else most_threads
            yield from ordered_map(read, islice(remaining, round_size), threads)
            delay, own_reads, round_size = 0.0, 0, min(4 * round_size, _LONGEST_ROUND)


def _timed(read: Callable[[S], R], item: S) -> tuple[R, float]:
    """A read that never waited counts with its CPU time: on a busy machine, more threads would only make it worse."""
    waits, cpu_began, began = _waits(), time.thread_time(), time.perf_counter()
    result = read(item)
    if waits is None or _waits() != waits:
        return result, time.perf_counter() - began
    return result, time.thread_time() - cpu_began


def _waits() -> int | None:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw if hasattr(resource, "RUSAGE_THREAD") else None


def loosen(corpus: object, dataset: object) -> None:
    """Let the corpus stop keeping a closed dataset alive. In a cycle, both would wait for a rare full collection."""
    for name, load in vars(corpus).items():
        if getattr(load, "__self__", None) is dataset:
            setattr(corpus, name, functools.partial(load.__func__, weakref.proxy(dataset)))
