"""Compares a model with its port, by the local variables of their functions."""

import inspect
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, Self

import numpy as np

from returnn_core import Dim, Tensor

# For each function, for each of its calls, the values that each variable took.
Trace = dict[Callable[..., Any], list[dict[str, list[Any]]]]


class PyTracer:
    """Within the block, records in `captured_locals` each value of `capture_type` that these functions assign."""

    def __init__(self, funcs_to_trace_list: Sequence[Callable[..., Any]], capture_type: Any) -> None:
        self._functions = {inspect.unwrap(function).__code__: function for function in funcs_to_trace_list}
        self._capture_type = capture_type
        self.captured_locals: Trace = {}

    def __enter__(self) -> Self:
        self._previous = sys.gettrace()
        sys.settrace(self._on_call)
        return self

    def __exit__(self, *exception: object) -> None:
        sys.settrace(self._previous)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code not in self._functions:
            return None
        variables: dict[str, list[Any]] = {}
        self.captured_locals.setdefault(self._functions[frame.f_code], []).append(variables)

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            for name, value in frame.f_locals.items():
                is_known = name in variables and variables[name][-1] is value
                if isinstance(value, self._capture_type) and not is_known:
                    variables.setdefault(name, []).append(value)
            return on_line

        return on_line


def check_py_traces_rf_to_pt_equal(trace_rf: Trace, trace_pt: Trace, checks: Sequence[Sequence[Any]]) -> None:
    """Raises an AssertionError that lists the checks whose values differ at valid positions.

    A check is (place in the rf trace, place in the torch trace, the torch value's dims). A place is (function, call,
    variable, value). In place of the dims, a function `f(raw, *, name, resolve_dim)` may make the Tensor.
    """
    failures = []
    for rf_place, pt_place, description in checks:
        expected: Tensor = _value_at(trace_rf, rf_place)
        actual = _as_tensor(_value_at(trace_pt, pt_place), description, pt_place[2], trace_rf)
        actual = actual.copy_transpose(expected.dims)
        found, wanted = (tensor.copy_masked(0).raw_tensor.numpy(force=True) for tensor in (actual, expected))
        if found.shape != wanted.shape or not np.allclose(found, wanted, rtol=1e-5, atol=1e-5):
            failures.append(f"{rf_place[0].__qualname__}: {rf_place[2]} differs from {pt_place[2]}")
    if failures:
        raise AssertionError("\n".join(failures))


def _value_at(trace: Trace, place: Sequence[Any]) -> Any:
    function, call, variable, position = place
    return trace[function][call][variable][position]


def _as_tensor(raw: Any, description: Any, name: str, trace_rf: Trace) -> Tensor:
    def resolve_dim(dim: Dim | str) -> Dim:
        return dim if isinstance(dim, Dim) else _dim_named(dim, trace_rf)

    if isinstance(raw, Tensor):
        return raw
    if callable(description):
        tensor: Tensor = description(raw, name=name, resolve_dim=resolve_dim)
        return tensor
    return Tensor.wrap(raw, tuple(map(resolve_dim, description)))


def _dim_named(name: str, trace: Trace) -> Dim:
    for calls in trace.values():
        for variables in calls:
            for value in variables.get(name, ()):
                if isinstance(value, Dim):
                    return value
    raise ValueError(f"No traced variable {name!r} holds a Dim. Trace with capture_type=(Tensor, Dim).")
