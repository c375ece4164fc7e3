"""The context of the step that is running. Engines provide it; `Tensor.mark_as_loss` and its kin report to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from returnn_core._errors import UserError

# Not per thread: a model may start threads, and autograd recomputes on its own.
_active: list[Any] = [None]


def current_run_context() -> Any:
    """The active run context, or None."""
    return _active[0]


def set_run_context(context: Any) -> None:
    """For scripts that run steps without an engine."""
    _active[0] = context


@contextmanager
def run_context_ctx(context: Any) -> Iterator[None]:
    """Makes `context` the active run context of the whole process."""
    previous, _active[0] = _active[0], context
    try:
        yield
    finally:
        _active[0] = previous


def require_run_context(caller: str) -> Any:
    if _active[0] is None:
        raise UserError(f"{caller} needs a running step. Call it inside train_step or forward_step.")
    return _active[0]
