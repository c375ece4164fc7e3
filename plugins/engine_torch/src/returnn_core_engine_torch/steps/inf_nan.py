"""Finding the operation that first yields inf or NaN."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TextIO

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from returnn_core import Tensor


def debug_inf_nan(
    func: Callable[[], Any],
    *,
    with_grad: bool = False,
    report_every_op_call: bool = True,
    stop_reporting_after_first_inf_nan: bool = True,
    file: TextIO | None = None,
) -> None:
    """Calls `func()`, and prints each torch operation that yields inf or NaN, with the Python stack.

    With `with_grad`, `func` returns a loss, whose backward pass is watched too. `report_every_op_call` also lists
    the sound operations. The report goes to `file`, or else to standard output.
    """
    with _Watch(report_every_op_call, stop_reporting_after_first_inf_nan, file):
        if not with_grad:
            func()
            return
        with torch.enable_grad():
            loss = func()
            if isinstance(loss, Tensor):
                loss = loss.raw_tensor
            loss.backward(torch.ones_like(loss))


class _Watch(TorchDispatchMode):
    def __init__(self, lists_all: bool, ends_at_first: bool, file: TextIO | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._lists_all = lists_all
        self._ends_at_first = ends_at_first
        self._file = file
        self._has_ended = False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self._has_ended:
            self._report(func, args, result)
        return result

    def _report(self, func: Any, args: Sequence[Any], result: Any) -> None:
        call = f"{func}({', '.join(map(_describe, tree_leaves(args)))})"
        if self._lists_all:
            print(call, file=self._file)
        if func.is_view or "empty" in func.name():  # These compute nothing, and new memory may hold anything.
            return
        found = _non_finite_kinds(result)
        if found:
            print(f"--> {call} yields {' and '.join(found)}, at:", file=self._file)
            frames = [frame for frame in traceback.extract_stack() if not _is_machinery(frame.filename)]
            print("".join(traceback.format_list(frames)), end="", file=self._file)
            self._has_ended = self._ends_at_first


def _non_finite_kinds(result: Any) -> list[str]:
    tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided]
    tests = {"inf": torch.isinf, "nan": torch.isnan}
    return [kind for kind, test in tests.items() if any(test(tensor).any() for tensor in tensors)]


def _describe(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    return repr(value)


def _is_machinery(filename: str) -> bool:
    return filename == __file__ or filename.startswith(f"{torch.__path__[0]}/_")
