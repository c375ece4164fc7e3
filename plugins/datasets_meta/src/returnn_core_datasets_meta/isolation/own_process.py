"""One object, or one callback, in a worker process that starts when it is first needed."""

import importlib
import inspect
import pickle
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from returnn_core import UserError
from returnn_core.kit import current_read, log
from returnn_core_datasets_meta.isolation.generators import own_generators
from returnn_core_datasets_meta.isolation.inspection import SharedState, users_globals
from returnn_core_datasets_meta.workers.child import is_worker
from returnn_core_datasets_meta.workers.pool import Pool
from returnn_core_datasets_meta.workers.process import Remote
from returnn_core_datasets_meta.workers.shipping import pack, pack_for_workers


def pack_for_own_process(value: Any, what: str) -> bytes | None:
    """None if it has to stay in this process: because this is a worker already, or it cannot be sent."""
    if is_worker():
        return None
    try:
        packed = pack_for_workers(value, what)
    except UserError as error:
        log.warning("%s Until then it shares torch's state and the global random generators with the training.", error)
        return None
    return pickle.dumps((pack_users_globals(value), packed))


def pack_users_globals(value: Any) -> list[tuple[str, str, bytes]]:
    packed = []
    for variable in users_globals(value):
        with suppress(Exception):  # Such as a lock. The worker's own import makes one.
            packed.append((variable.module, variable.name, pack(variable.value)))
    return packed


def set_users_globals(variables: list[tuple[str, str, bytes]]) -> None:
    for module, name, packed in variables:
        with suppress(ImportError):  # Its functions have come by value, with their globals.
            setattr(importlib.import_module(module), name, pickle.loads(packed))


def _unpack(packed: bytes) -> Any:
    variables, value = pickle.loads(packed)
    set_users_globals(variables)
    return pickle.loads(value)


def import_if_needed(shared: SharedState | None) -> None:
    """A callback may import torch only when it runs, which would be too late to seed it."""
    if shared == "torch":
        with suppress(ImportError):
            importlib.import_module("torch")


class OwnProcess:
    def __init__(self, packed: bytes, name: str) -> None:
        self._packed, self._name = packed, name
        self._lock = threading.Lock()
        self._pool: Pool | None = None
        self._remote: Remote | None = None

    def remote(self) -> Remote:
        with self._lock:
            if self._pool is None:
                self._pool = Pool(self._name, 1)
            if self._remote is None:
                self._remote = self._pool.workers[0].create(_unpack, self._packed)
            return self._remote

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()


class SeededCallback:
    """Calls a function with global generators that are seeded from the epoch and the arguments."""

    needs_main_thread = True

    def __init__(self, function: Callable[..., Any], shared: SharedState | None = None) -> None:
        self._function, self._shared = function, shared
        with suppress(ValueError):  # Some compiled functions do not tell their signature.
            self.__signature__ = inspect.signature(function, follow_wrapped=False)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._run(_seed(arguments, keywords), arguments, keywords)[0]

    def _run(self, seed: int, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any]:
        import_if_needed(self._shared)
        with own_generators(seed):
            return self._function(*arguments, **keywords), keywords.get("random_state")


class IsolatedCallback(SeededCallback):
    """The same in a process of its own. A generator given as `random_state` goes on from the draws made there."""

    def __init__(self, function: Callable[..., Any], shared: SharedState, option: str, dataset_name: str) -> None:
        super().__init__(function, shared)
        self._arguments = (function, shared, option, dataset_name)
        packed = pack_for_own_process(SeededCallback(function, shared), option)
        self._process = None if packed is None else OwnProcess(packed, dataset_name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self._process is None:
            return super().__call__(*arguments, **keywords)
        remote = self._process.remote()
        result, generator = remote.call(SeededCallback._run, _seed(arguments, keywords), arguments, keywords)
        if generator is not None:
            keywords["random_state"].set_state(generator.get_state(legacy=False))
        return result

    def close(self) -> None:
        if self._process is not None:
            self._process.close()


def _seed(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> int:
    # The keyword that keeps callbacks forward compatible is None, and has another name in each process.
    values = [value for name, value in sorted(keywords.items()) if value is not None and name != "self"]
    read = current_read.get()
    return zlib.crc32(pickle.dumps([read and read.seed, arguments, values]))
