"""Arithmetic on dims. The same expression gives the same object, and an operation cancels its inverse."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from returnn_core._errors import UserError
from returnn_core._tensor import raw
from returnn_core._tensor.dim import Dim, DimKind

if TYPE_CHECKING:
    from returnn_core._tensor.tensor import Tensor


class Derivation(NamedTuple):
    kind: str
    inputs: list[Dim]
    attribs: dict[str, int] | None = None


def _ceildiv(a: Any, b: Any) -> Any:
    return -(-a // b)


_OPERATIONS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "add": ("{}+{}", operator.add),
    "sub": ("{}-{}", operator.sub),
    "sub_left": ("-{1}+{0}", operator.sub),
    "mul": ("{}*{}", operator.mul),
    "floordiv": ("{}//{}", operator.floordiv),
    "truediv": ("{}/{}", operator.floordiv),
    "truediv_left": ("{}/l{}", operator.floordiv),
    "ceildiv": ("ceil({}/{})", _ceildiv),
    "ceildiv_left": ("ceil({}/l{})", _ceildiv),
}
_LONGEST_NAME = 60

# A derived dim holds its inputs, so their ids stay valid for as long as its entry lives.
_alive: weakref.WeakValueDictionary[tuple[str, int, int], Dim] = weakref.WeakValueDictionary()


class _Derived(Dim):
    """Its sizes are computed when asked for, and again whenever those of an input have changed."""

    derived_from_op: Derivation
    _computed: tuple[list[Any], list[object], Tensor | None] | None = None

    def __init__(self, derivation: Derivation, size: int | None, name: str, kind: DimKind | None) -> None:
        self.derived_from_op, self.name, self.kind = derivation, name, kind
        self.dimension = self.capacity = size
        self.vocab, self.match_priority, self.auto_generated = None, 0, False

    @property
    def dyn_size_ext(self) -> Tensor | None:
        if self.dimension is not None:
            return None
        sizes = self._input_sizes()
        arrays = [getattr(size, "raw_tensor", None) for size in sizes]
        if any(array is None and not isinstance(size, int) for size, array in zip(sizes, arrays, strict=True)):
            return next((size.copy_template() for size in sizes if hasattr(size, "dims")), None)
        known = self._computed
        if not (known and all(map(operator.is_, known[0], arrays)) and known[1] == _revisions(arrays)):
            result = _OPERATIONS[self.derived_from_op.kind][1](*sizes)
            result.raw_tensor, result.sparse_dim = result.raw_tensor.clip(0), None
            known = self._computed = (arrays, _revisions(arrays), result)
        return known[2]

    @dyn_size_ext.setter
    def dyn_size_ext(self, sizes: Tensor | None) -> None:
        arrays = [getattr(size, "raw_tensor", None) for size in self._input_sizes()]
        self._computed = (arrays, _revisions(arrays), sizes)

    def _input_sizes(self) -> list[Any]:
        return [dim.dyn_size_ext if dim.dimension is None else dim.dimension for dim in self.derived_from_op.inputs]

    def reset_sizes(self) -> None:
        self._computed = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        kind, inputs, attribs = self.derived_from_op
        how = (_as_dim, (attribs["value"],)) if attribs else (_derive, (kind, *inputs))
        return *how, {"name": self.name, "vocab": self.vocab}


def _revisions(arrays: list[Any]) -> list[object]:
    return [raw.revision(array) for array in arrays if array is not None]


def _as_dim(value: Dim | int) -> Dim:
    if isinstance(value, Dim):
        return value.get_same_base()
    if not hasattr(value, "__index__"):
        raise UserError(f"A Dim cannot be combined with {value!r}. Use a Dim or an int.")
    key = ("constant", int(value), 0)
    dim = _alive.get(key)
    if dim is None:
        dim = _alive[key] = _Derived(Derivation("constant", [], {"value": key[1]}), key[1], str(value), None)
    return dim


def _derive(kind: str, a: Dim, b: Dim) -> Dim:
    dim = _alive.get((kind, id(a), id(b)))
    if dim is not None:
        return dim
    pattern, operation = _OPERATIONS[kind]
    size = None if a.dimension is None or b.dimension is None else operation(a.dimension, b.dimension)
    name = pattern.format(*(f"({d.name})" if d.derived_from_op and _number(d) is None else d.name for d in (a, b)))
    is_feature = all(d.kind is DimKind.Feature or _number(d) is not None for d in (a, b))
    dim_kind = DimKind.Feature if is_feature else DimKind.Spatial
    dim = _alive[kind, id(a), id(b)] = _Derived(Derivation(kind, [a, b]), size, name[-_LONGEST_NAME:], dim_kind)
    return dim


def _number(dim: Dim) -> int | None:
    """The value of a dim that stands for a plain number."""
    return dim.dimension if dim.derived_from_op and dim.derived_from_op.attribs else None


def _inputs(dim: Dim, kind: str) -> list[Dim]:
    return dim.derived_from_op.inputs if dim.derived_from_op and dim.derived_from_op.kind == kind else []


def add(first: Dim | int, second: Dim | int) -> Dim:
    a, b = _as_dim(first), _as_dim(second)
    left, right = _number(a), _number(b)
    if left == 0 or right == 0:
        return b if left == 0 else a
    if left is not None and right is not None:
        return _as_dim(left + right)
    if (multiples := _as_multiples(a, b)) is not None:
        return multiply(multiples[0] + multiples[1], multiples[2])
    # Numbers are gathered, so that growing by one frame per step builds no long chain.
    if right and (inner := _inputs(a, "add")) and _can_gather(_number(inner[1]), right):
        return add(inner[0], add(inner[1], b))
    if left and (inner := _inputs(b, "add")) and _can_gather(_number(inner[0]), left):
        return add(add(a, inner[0]), inner[1])
    if (inner := _inputs(a, "sub")) and inner[1] is b:
        return inner[0]
    return _derive("add", a, b)


def _as_multiples(a: Dim, b: Dim) -> tuple[int, int, Dim] | None:
    """m, n and d, if `a` is m * d and `b` is n * d."""
    if _number(a) is not None or _number(b) is not None:
        return None
    (m, own), (n, other) = (
        (count, factors[1:]) if (count := _number(factors[0])) else (1, factors) for factors in map(_factors, (a, b))
    )
    return (m, n, _product(own)) if own == other else None


def _can_gather(earlier: int | None, later: int) -> bool:
    """Sizes stop at zero, so that (T - 2) + 1 is not T - 1."""
    return earlier is not None and (earlier > 0 or later < 0 or earlier == -later)


def subtract(whole: Dim, part: Dim | int, *, left: bool) -> Dim:
    a, b = _as_dim(whole), _as_dim(part)
    if number := _number(b):
        return add(-number, a) if left else add(a, -number)
    if number == 0:
        return a
    if (inner := _inputs(a, "add")) and inner[0 if left else 1] is b:
        return inner[1 if left else 0]
    if (multiples := _as_multiples(a, b)) is not None and multiples[0] > multiples[1]:
        return multiply(multiples[0] - multiples[1], multiples[2])
    return _derive("sub_left" if left else "sub", a, b)


def _factors(dim: Dim) -> list[Dim]:
    inner = _inputs(dim, "mul")
    return [*_factors(inner[0]), inner[1]] if inner else [dim]


def _product(factors: list[Dim]) -> Dim:
    merged: list[Dim] = []
    for factor in factors:
        if merged and (earlier := _number(merged[-1])) is not None and (later := _number(factor)) is not None:
            merged[-1] = _as_dim(earlier * later)
        elif _number(factor) != 1:
            merged.append(factor)
    return reduce(lambda a, b: _derive("mul", a, b), merged) if merged else _as_dim(1)


def multiply(first: Dim | int, second: Dim | int) -> Dim:
    return _product([*_factors(_as_dim(first)), *_factors(_as_dim(second))])


def divide(kind: str, whole: Dim, part: Dim | int) -> Dim:
    a, b = _as_dim(whole), _as_dim(part)
    divisor = _number(b)
    if divisor == 1:
        return a
    step = -1 if kind.endswith("_left") else 1  # The side to remove from comes last.
    factors, removed = _factors(a)[::step], _factors(b)[::step]
    if factors[-len(removed) :] == removed:
        return _product(factors[: -len(removed)][::step])
    if divisor and (last := _number(factors[-1])) and last % divisor == 0:
        return _product([*factors[:-1], _as_dim(last // divisor)][::step])
    if divisor and (inner := _inputs(a, kind)) and (earlier := _number(inner[1])):
        return _derive(kind, inner[0], _as_dim(earlier * divisor))
    return _derive(kind, a, b)
