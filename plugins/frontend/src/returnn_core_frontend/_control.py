"""Branches and loops. They run eagerly; sequences that have ended keep their state."""

from collections.abc import Callable, Sequence
from typing import Any

import tree

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._ops.common import as_number, sized_dim
from returnn_core_frontend._ops.creation import cast, convert_to_tensor, copy_to_device, full
from returnn_core_frontend._ops.reductions import reduce_any
from returnn_core_frontend.nested import mask_nested
from returnn_core_frontend.tensor_array import TensorArray

__all__ = ["cond", "scan", "while_loop"]


def _truth(value: Any) -> bool:
    if isinstance(value, Tensor) and value.dims:
        raise UserError(
            f"The condition {value} is not a scalar. Reduce it with reduce_any or reduce_all, or use where."
        )
    return bool(as_number(value, "The condition"))


def _any(flags: Tensor | bool) -> bool:
    if isinstance(flags, Tensor):
        flags = reduce_any(flags, axis=flags.dims)
    return _truth(flags)


def cond(pred: bool | Tensor, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    """Calls one of the two functions, depending on a bool or a scalar Tensor."""
    if _truth(pred):
        return true_fn()
    return false_fn()


def while_loop(cond: Callable[[Any], Any], body: Callable[[Any], Any], initial: Any) -> Any:
    """The final state. With a condition per sequence, the loop ends when it has failed for each."""
    state, running = initial, cond(initial)
    while _any(running):
        if isinstance(running, Tensor) and running.dims:
            state = mask_nested(body(state), mask=running, mask_value=state)
            running = running & cond(state)
        else:
            state = body(state)
            running = cond(state)
    return state


def scan(
    *,
    spatial_dim: Dim | None = None,
    cond_dims: Sequence[Dim] | None = None,
    cond_before_body: bool = True,
    initial: Any = None,
    xs: Any = None,
    ys: Any = None,
    cond: Callable[[Any, Any], Any] | None = None,
    body: Callable[[Any, Any], tuple[Any, Any]],
    max_seq_len: int | Tensor | None = None,
    return_tensor_arrays: bool = False,
) -> tuple[Any, Any, Dim]:
    """Repeats `body(x, state) -> (y, state)` along `spatial_dim`, or while `cond(x, state)` holds.

    `ys` holds templates. Returns the stacked ys, the final state and their dim.
    """
    collected = tree.map_structure(lambda y: None if y is None else TensorArray(y), ys)

    def step(x: Any, state: Any) -> Any:
        y, state = body(x, state)
        if ys is not None:
            tree.map_structure(lambda array, item: array and array.push_back(item), collected, y)
        return state

    if cond is not None and xs is None:
        state, lengths = _scan_while(cond, step, initial, cond_dims or (), cond_before_body, max_seq_len)
        spatial_dim = sized_dim(lengths.raw_tensor, lengths.dims, "scan", spatial_dim)
    elif cond is None and spatial_dim is not None and max_seq_len is None:
        state = _scan_along(spatial_dim, step, initial, xs)
    else:
        raise UserError("scan needs either spatial_dim (with xs), or cond (with cond_dims and max_seq_len).")
    if not return_tensor_arrays:
        collected = tree.map_structure(lambda array: array and array.stack(axis=spatial_dim), collected)
    return collected, state, spatial_dim


def _advanced(state: Any, new: Any, running: Tensor) -> Any:
    """What all sequences share, such as a step counter, keeps its dims and always advances."""
    return mask_nested(new, mask=running, mask_value=state, allow_dim_extension=False)


def _scan_along(dim: Dim, step: Callable[[Any, Any], Any], state: Any, xs: Any) -> Any:
    frames = tree.map_structure(lambda x: TensorArray.unstack(x, axis=dim) if isinstance(x, Tensor) else x, xs)
    sizes = dim.get_size_tensor()
    for time in range(dim.get_dim_value()):
        new = step(tree.map_structure(lambda array: array and array[time], frames), state)  # noqa: B023
        if time >= sizes.raw_tensor.min():
            new = _advanced(state, new, sizes > time)
        state = new
    return state


def _scan_while(
    cond: Callable[[Any, Any], Any],
    step: Callable[[Any, Any], Any],
    state: Any,
    dims: Sequence[Dim],
    ask_first: bool,
    limit: Any,
) -> tuple[Any, Tensor]:
    """As in RETURNN, a sequence keeps the last state for which the condition held."""
    lengths = full(dims=dims, fill_value=0, device="cpu")
    if isinstance(limit, Tensor):
        limit = copy_to_device(limit, "cpu")

    def holds(state: Any) -> Tensor:
        return copy_to_device(convert_to_tensor(cond(None, state)), "cpu")

    running = full(dims=dims, fill_value=True, device="cpu")
    if ask_first:
        running = running & holds(state)
    while True:
        if limit is not None:
            running = running & (lengths < limit)
        if not _any(running):
            return state, lengths
        new = step(None, state)
        lengths = lengths + cast(running, "int32")
        running = running & holds(new)
        if dims:
            state = _advanced(state, new, running)
        elif _truth(running):
            state = new
