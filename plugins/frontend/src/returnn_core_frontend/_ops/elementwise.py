"""Functions that work position by position."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from returnn_core import Tensor, UserError
from returnn_core_frontend._ops.common import Number, aligned, choose, union, wrap
from returnn_core_frontend._ops.creation import convert_to_tensor

__all__ = [
    "abs",
    "ceil",
    "ceil_divide",
    "clip_by_value",
    "combine",
    "combine_bc",
    "compare",
    "compare_bc",
    "cos",
    "elu",
    "exp",
    "expm1",
    "floor",
    "gelu",
    "identity",
    "is_finite",
    "is_infinite",
    "is_neg_infinite",
    "lerp",
    "log",
    "log1p",
    "log_add_exp",
    "log_sigmoid",
    "logical_and",
    "logical_not",
    "logical_or",
    "maximum",
    "minimum",
    "neg",
    "reciprocal",
    "relu",
    "relu_square",
    "round",
    "rsqrt",
    "safe_log",
    "selu",
    "sigmoid",
    "silu",
    "sin",
    "sqrt",
    "square",
    "squared_difference",
    "swish",
    "tanh",
    "where",
]

Operand = Tensor | Number


def _unary(name: str, operation: Callable[[Any], Any]) -> Callable[[Tensor], Tensor]:
    def function(a: Tensor) -> Tensor:
        return wrap(operation(a.raw_tensor), a.dims, a.sparse_dim, a.feature_dim)

    function.__name__ = function.__qualname__ = name  # For build_dict and pickle.
    return function


abs = _unary("abs", torch.abs)  # noqa: A001
ceil = _unary("ceil", torch.ceil)
cos = _unary("cos", torch.cos)
elu = _unary("elu", F.elu)
exp = _unary("exp", torch.exp)
expm1 = _unary("expm1", torch.expm1)
floor = _unary("floor", torch.floor)
gelu = _unary("gelu", F.gelu)
is_finite = _unary("is_finite", torch.isfinite)
is_infinite = _unary("is_infinite", torch.isinf)
is_neg_infinite = _unary("is_neg_infinite", torch.isneginf)
log = _unary("log", torch.log)
log1p = _unary("log1p", torch.log1p)
log_sigmoid = _unary("log_sigmoid", F.logsigmoid)
logical_not = _unary("logical_not", torch.logical_not)
neg = _unary("neg", torch.neg)
reciprocal = _unary("reciprocal", torch.reciprocal)
relu = _unary("relu", torch.relu)
relu_square = _unary("relu_square", lambda raw: raw.relu().square())
round = _unary("round", torch.round)  # noqa: A001
rsqrt = _unary("rsqrt", torch.rsqrt)
selu = _unary("selu", F.selu)
sigmoid = _unary("sigmoid", torch.sigmoid)
silu = swish = _unary("silu", F.silu)
sin = _unary("sin", torch.sin)
sqrt = _unary("sqrt", torch.sqrt)
square = _unary("square", torch.square)
tanh = _unary("tanh", torch.tanh)


def identity(x: Tensor) -> Tensor:
    return x


def safe_log(a: Tensor, *, eps: float | None = None) -> Tensor:
    """`eps` defaults to the dtype's smallest positive number."""
    info = torch.finfo(a.raw_tensor.dtype)
    return log(clip_by_value(a, info.tiny * info.eps if eps is None else eps))


def _broadcast(operation: Callable[..., Any], *operands: Any) -> Tensor:
    """Applies a torch function to operands that are lined up by their dims. The one with most dims sets the order."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if not tensors:
        return _broadcast(operation, convert_to_tensor(operands[0]), *operands[1:])
    dims = union(max(tensors, key=lambda t: len(t.dims)).dims, *(t.dims for t in tensors))
    raw = operation(*(aligned(x, dims) for x in operands))
    has_labels = raw.dtype is not torch.bool and not raw.is_floating_point()
    sparse_dim = next((t.sparse_dim for t in tensors if t.sparse_dim and has_labels), None)
    return wrap(raw, dims, sparse_dim, next((t.feature_dim for t in tensors if t.feature_dim), None))


def _on_tensors(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """For torch functions that take no plain numbers."""
    return lambda a, b: operation(torch.as_tensor(a), torch.as_tensor(b))


def where(cond: Operand, true_: Operand, false_: Operand, *, allow_broadcast_all_sources: bool = False) -> Tensor:
    """One operand needs all the dims, unless the flag is set. Of two float or two int dtypes, that of `true_` wins."""
    cond = convert_to_tensor(cond)
    if cond.raw_tensor.dtype is not torch.bool:
        raise UserError(f"The condition {cond} is not boolean. Use a comparison, or cast it to 'bool'.")
    result = _broadcast(torch.where, cond, true_, false_)
    tensors = [x for x in (cond, true_, false_) if isinstance(x, Tensor)]
    if not allow_broadcast_all_sources and all(len(x.dims) < len(result.dims) for x in tensors):
        raise UserError(f"Each operand of where lacks a dim: {tensors}. Pass allow_broadcast_all_sources=True.")
    raw = result.raw_tensor
    if type(true_) is int and type(false_) is int:
        result.raw_tensor = raw.int()
    elif isinstance(true_, Tensor) and (own := true_.raw_tensor.dtype) not in (raw.dtype, torch.bool):
        result.raw_tensor = raw.to(own) if own.is_floating_point == raw.is_floating_point() else raw
    return result


def _bounded(on_tensors: Any, by_number: Any, on_numbers: Any, a: Any, b: Any) -> Any:
    """A number leaves the tensor's dtype alone, and two numbers give a number."""
    if not isinstance(a, Tensor):
        a, b = b, a
    if not isinstance(a, Tensor):
        return on_numbers(a, b)
    return _broadcast(on_tensors if isinstance(b, Tensor) else by_number, a, b)


def maximum(a: Operand, b: Operand, *others: Operand) -> Any:
    return functools.reduce(functools.partial(_bounded, torch.maximum, torch.clamp_min, max), (b, *others), a)


def minimum(a: Operand, b: Operand, *others: Operand) -> Any:
    return functools.reduce(functools.partial(_bounded, torch.minimum, torch.clamp_max, min), (b, *others), a)


def clip_by_value(
    x: Tensor,
    clip_value_min: Operand | None = None,
    clip_value_max: Operand | None = None,
    *,
    allow_broadcast_all_sources: bool = False,
) -> Tensor:
    if clip_value_min is not None:
        x = _broadcast(torch.clamp_min, x, clip_value_min)
    return x if clip_value_max is None else _broadcast(torch.clamp_max, x, clip_value_max)


def logical_and(a: Operand, b: Operand) -> Tensor:
    return _broadcast(_on_tensors(torch.logical_and), a, b)


def logical_or(a: Operand, b: Operand) -> Tensor:
    return _broadcast(_on_tensors(torch.logical_or), a, b)


def log_add_exp(a: Operand, b: Operand) -> Tensor:
    return _broadcast(_on_tensors(torch.logaddexp), a, b)


def squared_difference(a: Tensor, b: Operand) -> Tensor:
    return square(a - b)


def ceil_divide(a: Tensor, b: Operand) -> Tensor:
    return -(-a // b)


def lerp(start: Tensor, end: Tensor, weight: Operand) -> Tensor:
    return start + (end - start) * weight


_COMBINATIONS: dict[str, Callable[[Any, Any], Tensor]] = {
    kind: function
    for kinds, function in {
        "+ add": operator.add,
        "- sub": operator.sub,
        "* mul": operator.mul,
        "/ truediv": operator.truediv,
        "// floordiv": operator.floordiv,
        "% mod": operator.mod,
        "** pow": operator.pow,
        "max maximum": maximum,
        "min minimum": minimum,
        "and logical_and": logical_and,
        "or logical_or": logical_or,
        "squared_difference": squared_difference,
        "logaddexp": log_add_exp,
    }.items()
    for kind in kinds.split()
}
_COMPARISONS: dict[str, Callable[[Any, Any], Tensor]] = {
    kind: function
    for kinds, function in {
        "== equal": operator.eq,
        "!= <> not_equal": operator.ne,
        "< less": operator.lt,
        "<= less_equal": operator.le,
        "> greater": operator.gt,
        ">= greater_equal": operator.ge,
    }.items()
    for kind in kinds.split()
}


def combine(
    a: Operand, kind: str, b: Operand, *, allow_broadcast_all_sources: bool | None = None, dim_order: Any = None
) -> Tensor:
    return _in_order(choose("operator", kind, _COMBINATIONS), a, b, dim_order)


def compare(
    a: Operand, kind: str, b: Operand, *, allow_broadcast_all_sources: bool | None = None, dim_order: Any = None
) -> Tensor:
    return _in_order(choose("comparison", kind, _COMPARISONS), a, b, dim_order)


def combine_bc(a: Operand, kind: str, b: Operand, *, dim_order: Any = None) -> Tensor:
    return combine(a, kind, b, dim_order=dim_order)


def compare_bc(a: Operand, kind: str, b: Operand, *, dim_order: Any = None) -> Tensor:
    return compare(a, kind, b, dim_order=dim_order)


def _in_order(function: Callable[[Any, Any], Tensor], a: Operand, b: Operand, dim_order: Any) -> Tensor:
    result = function(a if isinstance(b, Tensor) else convert_to_tensor(a), b)
    if not dim_order:
        return result
    return result.copy_transpose(union([dim for dim in dim_order if dim in result.dims], result.dims))
