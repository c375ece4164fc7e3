"""`rf.control_flow_ctx`. Such a context is a loop or branch of a TensorFlow graph, so with torch it is always None."""

from contextlib import AbstractContextManager, nullcontext


def control_flow_ctx(ctx: None = None) -> AbstractContextManager[None]:
    """Models enter it with None, to compute something outside of all loops."""
    if ctx is not None:
        raise ValueError(f"With torch the only control flow context is None, not {ctx!r}.")
    return nullcontext()


def get_current_control_flow_ctx() -> None:
    return None
