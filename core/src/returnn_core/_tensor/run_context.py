"""The context of the step that is running. Engines provide it; `Tensor.mark_as_loss` and its kin report to it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from returnn_core._errors import UserError

_shared: list[Any] = [None]


class _Active(threading.local):
    slot = _shared  # Threads share it by default: a model may start some, and autograd recomputes on its own.


_active = _Active()


def keep_thread_out_of_steps() -> None:
    """For a thread that reads data beside the steps. It neither sees nor changes their device and train flag."""
    _active.slot = [None]


def current_run_context() -> Any:
    """The active run context, or None."""
    return _active.slot[0]


def default_device() -> str | None:
    """Where new tensors go: the device of the running step. None stands for the CPU, or torch's own default."""
    return getattr(_active.slot[0], "default_device", None)


def set_run_context(context: Any) -> None:
    """For scripts that run steps without an engine."""
    _active.slot[0] = context


@contextmanager
def run_context_ctx(context: Any) -> Iterator[None]:
    """Makes `context` the active run context within the block."""
    previous = current_run_context()
    set_run_context(context)
    try:
        yield
    finally:
        set_run_context(previous)


def require_run_context(caller: str) -> Any:
    if current_run_context() is None:
        raise UserError(f"{caller} needs a running step. Call it inside train_step or forward_step.")
    return current_run_context()
