"""Functions that work position by position."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from returnn_core import Tensor, UserError
from returnn_core.kit import to_device
from returnn_core_frontend._ops.common import Number, aligned, choose, like, union, wrap
from returnn_core_frontend._ops.creation import convert_to_tensor
from returnn_core_frontend._ops.packed import has_rows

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
    "equal",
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
    "not_equal",
    "opt_logical_and",
    "pow",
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


def _unary(name: str, operation: Callable[[Any], Any], formula: str) -> Callable[[Tensor], Tensor]:
    def function(a: Tensor) -> Tensor:
        if has_rows(a):
            return a.map(function)
        return wrap(operation(a.raw_tensor), a.dims, a.sparse_dim, a.feature_dim)

    function.__name__ = function.__qualname__ = name  # For build_dict and pickle.
    function.__doc__ = f"For each element x: {formula}."
    return function


abs = _unary("abs", torch.abs, "|x|")  # noqa: A001
ceil = _unary("ceil", torch.ceil, "x rounded up")
cos = _unary("cos", torch.cos, "the cosine")
elu = _unary("elu", F.elu, "x if it is positive, else exp(x) - 1")
exp = _unary("exp", torch.exp, "e to the power of x")
expm1 = _unary("expm1", torch.expm1, "exp(x) - 1, exact near 0")
floor = _unary("floor", torch.floor, "x rounded down")
gelu = _unary("gelu", F.gelu, "x times the normal distribution function of x")
is_finite = _unary("is_finite", torch.isfinite, "whether x is neither infinite nor NaN")
is_infinite = _unary("is_infinite", torch.isinf, "whether x is inf or -inf")
is_neg_infinite = _unary("is_neg_infinite", torch.isneginf, "whether x is -inf")
log = _unary("log", torch.log, "the natural logarithm")
log1p = _unary("log1p", torch.log1p, "log(1 + x), exact near 0")
log_sigmoid = _unary("log_sigmoid", F.logsigmoid, "log(sigmoid(x))")
logical_not = _unary("logical_not", torch.logical_not, "not x")
neg = _unary("neg", torch.neg, "-x")
reciprocal = _unary("reciprocal", torch.reciprocal, "1 / x")
relu = _unary("relu", torch.relu, "max(x, 0)")
relu_square = _unary("relu_square", lambda raw: raw.relu().square(), "max(x, 0) squared")
round = _unary("round", torch.round, "the nearest whole number, the even one on a tie")  # noqa: A001
rsqrt = _unary("rsqrt", torch.rsqrt, "1 / sqrt(x)")
selu = _unary("selu", F.selu, "the scaled exponential linear unit")
sigmoid = _unary("sigmoid", torch.sigmoid, "1 / (1 + exp(-x))")
silu = swish = _unary("silu", F.silu, "x * sigmoid(x)")
sin = _unary("sin", torch.sin, "the sine")
sqrt = _unary("sqrt", torch.sqrt, "the square root")
square = _unary("square", torch.square, "x * x")
tanh = _unary("tanh", torch.tanh, "the hyperbolic tangent")


def identity(x: Tensor) -> Tensor:
    """Its argument, for options that take an activation."""
    return x


def safe_log(a: Tensor, *, eps: float | None = None) -> Tensor:
    """`eps` defaults to the dtype's smallest positive number."""
    if eps is None:
        info = torch.finfo(a.raw_tensor.dtype)
        eps = info.tiny * info.eps
    return log(clip_by_value(a, eps))


def _on_one_device(operands: Sequence[Any]) -> Sequence[Any]:
    """Sizes and scalars are kept on the CPU, so they move to where the other operands are."""
    devices = {x.device for x in operands if isinstance(x, Tensor)}
    if len(devices) < 2:
        return operands
    device = max(devices, key=lambda name: name != "cpu")
    return [like(x, to_device(x.raw_tensor, device), x.dims) if isinstance(x, Tensor) else x for x in operands]


def _broadcast(operation: Callable[..., Any], *operands: Any) -> Tensor:
    """Applies a torch function to operands that are lined up by their dims. The first with most dims leads."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if not tensors:
        return _broadcast(operation, convert_to_tensor(operands[0]), *operands[1:])
    tensors.insert(0, max(tensors, key=lambda t: len(t.dims)))
    dims = union(*(t.dims for t in tensors))
    raw = operation(*(aligned(x, dims) for x in _on_one_device(operands)))
    has_labels = raw.dtype is not torch.bool and not raw.is_floating_point()
    sparse_dim = next((t.sparse_dim for t in tensors if t.sparse_dim and has_labels), None)
    return wrap(raw, dims, sparse_dim, next((t.feature_dim for t in tensors if t.feature_dim), None))


def _on_tensors(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """For torch functions that take no plain numbers."""

    def on_tensors(a: Any, b: Any) -> Any:
        device = a.device if torch.is_tensor(a) else b.device
        return operation(to_device(a, device), to_device(b, device))

    return on_tensors


def where(cond: Operand, true_: Operand, false_: Operand, *, allow_broadcast_all_sources: bool = False) -> Tensor:
    """One operand needs all the dims, unless the flag is set. Of two float or two int dtypes, that of `true_` wins."""
    cond = convert_to_tensor(cond)
    if cond.raw_tensor.dtype is not torch.bool:
        raise UserError(f"The condition {cond} is not boolean. Use a comparison, or cast it to 'bool'.")
    result = _broadcast(_select, true_, false_, cond)  # The values set the order of the axes before the condition.
    tensors = [x for x in (cond, true_, false_) if isinstance(x, Tensor)]
    if not allow_broadcast_all_sources and all(len(x.dims) < len(result.dims) for x in tensors):
        raise UserError(f"Each operand of where lacks a dim: {tensors}. Pass allow_broadcast_all_sources=True.")
    if result.sparse and isinstance(true_, Tensor) and true_.sparse:
        result.sparse_dim = true_.sparse_dim
    raw = result.raw_tensor
    if type(true_) is int and type(false_) is int:
        result.raw_tensor = raw.int()
    elif isinstance(true_, Tensor):
        own = true_.raw_tensor.dtype
        if own is not torch.bool and own.is_floating_point == raw.is_floating_point():
            result.raw_tensor = raw.to(own)
    return result


def _select(true_: Any, false_: Any, cond: Any) -> Any:
    return torch.where(cond, true_, false_)


def _bounded(on_tensors: Any, by_number: Any, on_numbers: Any, a: Any, b: Any) -> Any:
    """A number leaves the tensor's dtype alone, and two numbers give a number."""
    if not isinstance(a, Tensor):
        a, b = b, a
    if not isinstance(a, Tensor):
        return on_numbers(a, b)
    if isinstance(b, Tensor):
        return _broadcast(on_tensors, a, b)
    return _broadcast(by_number, a, b)


def maximum(a: Operand, b: Operand, *others: Operand) -> Any:
    """The largest of the operands at each position. Plain numbers give a number."""
    return functools.reduce(functools.partial(_bounded, torch.maximum, torch.clamp_min, max), (b, *others), a)


def minimum(a: Operand, b: Operand, *others: Operand) -> Any:
    """The smallest of the operands at each position. Plain numbers give a number."""
    return functools.reduce(functools.partial(_bounded, torch.minimum, torch.clamp_max, min), (b, *others), a)


def clip_by_value(
    x: Tensor,
    clip_value_min: Operand | None = None,
    clip_value_max: Operand | None = None,
    *,
    allow_broadcast_all_sources: bool = False,
) -> Tensor:
    """Keeps the values within the bounds, each of which may be None, a number or a Tensor."""
    if clip_value_min is not None:
        x = _broadcast(torch.clamp_min, x, clip_value_min)
    if clip_value_max is None:
        return x
    return _broadcast(torch.clamp_max, x, clip_value_max)


def logical_and(a: Operand, b: Operand) -> Tensor:
    """True where both are."""
    return _broadcast(_on_tensors(torch.logical_and), a, b)


def opt_logical_and(a: Tensor | bool, b: Tensor | bool) -> Tensor | bool:
    """`logical_and` that makes no tensor for a Python bool: False gives False, and True the other operand."""
    if isinstance(a, bool):
        if a:
            return b
        return False
    if isinstance(b, bool):
        if b:
            return a
        return False
    return logical_and(a, b)


def logical_or(a: Operand, b: Operand) -> Tensor:
    """True where either is."""
    return _broadcast(_on_tensors(torch.logical_or), a, b)


def log_add_exp(a: Operand, b: Operand) -> Tensor:
    """log(exp(a) + exp(b)), without overflow."""
    return _broadcast(_on_tensors(torch.logaddexp), a, b)


def squared_difference(a: Tensor, b: Operand) -> Tensor:
    """`(a - b) ** 2`."""
    return square(a - b)


def ceil_divide(a: Tensor, b: Operand) -> Tensor:
    """`a / b`, rounded up."""
    return -(-a // b)


def lerp(start: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`start` for the weight 0, `end` for 1, and linear in between."""
    start, end, weight = _on_one_device((start, end, weight))
    mixed: Tensor = start + (end - start) * weight
    return mixed


def pow(a: Operand, b: Operand) -> Tensor:  # noqa: A001
    """`a ** b`."""
    return combine(a, "**", b)


def equal(a: Operand, b: Operand) -> Tensor:
    """`a == b`."""
    return compare(a, "==", b)


def not_equal(a: Operand, b: Operand) -> Tensor:
    """`a != b`."""
    return compare(a, "!=", b)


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
    """Applies an arithmetic or logical operator given by name, such as "+" or "maximum"."""
    return _in_order(choose("operator", kind, _COMBINATIONS), a, b, dim_order)


def compare(
    a: Operand, kind: str, b: Operand, *, allow_broadcast_all_sources: bool | None = None, dim_order: Any = None
) -> Tensor:
    """Applies a comparison given by name, such as "<" or "equal"."""
    return _in_order(choose("comparison", kind, _COMPARISONS), a, b, dim_order)


def combine_bc(a: Operand, kind: str, b: Operand, *, dim_order: Any = None) -> Tensor:
    """`combine`, which always broadcasts."""
    return combine(a, kind, b, dim_order=dim_order)


def compare_bc(a: Operand, kind: str, b: Operand, *, dim_order: Any = None) -> Tensor:
    """`compare`, which always broadcasts."""
    return compare(a, kind, b, dim_order=dim_order)


def _in_order(function: Callable[[Any, Any], Tensor], a: Operand, b: Operand, dim_order: Any) -> Tensor:
    if not isinstance(b, Tensor):
        a = convert_to_tensor(a)
    result = function(a, b)
    if not dim_order:
        return result
    return result.copy_transpose(union([dim for dim in dim_order if dim in result.dims], result.dims))
