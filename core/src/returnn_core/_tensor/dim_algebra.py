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


# The names are RETURNN's, since they enter job hashes.
_OPERATIONS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "add": ("{}+{}", operator.add),
    "mul": ("{}*{}", operator.mul),
    "floordiv": ("{}//{}", operator.floordiv),
    "truediv": ("{}/{}", operator.floordiv),
    "truediv_left": ("{} /l {}", operator.floordiv),
    "ceildiv": ("⌈{}/{}⌉", _ceildiv),
    "ceildiv_left": ("⌈{} /l {}⌉", _ceildiv),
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
            result.sparse_dim = None
            if self.derived_from_op.kind == "add":
                result.raw_tensor = result.raw_tensor.clip(0)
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


_ZERO, _ONE = _as_dim(0), _as_dim(1)


def _derive(kind: str, a: Dim, b: Dim) -> Dim:
    if kind in ("sub", "sub_left"):  # As in pickles of version 0.1.
        return a - b if kind == "sub" else a.sub_left(b)
    dim = _alive.get((kind, id(a), id(b)))
    if dim is not None:
        return dim
    pattern, operation = _OPERATIONS[kind]
    size = None if a.dimension is None or b.dimension is None else operation(a.dimension, b.dimension)
    has_sign = [_number(d) is None and any(sign in (d.name or "") for sign in "+-/ ") for d in (a, b)]
    name = pattern.format(*(f"({d.name})" if has else d.name for d, has in zip((a, b), has_sign, strict=True)))
    dim_kind = DimKind.Feature if DimKind.Feature in (a.kind, b.kind) else DimKind.Spatial
    dim = _alive[kind, id(a), id(b)] = _Derived(Derivation(kind, [a, b]), size, name[-_LONGEST_NAME:], dim_kind)
    return dim


def _number(dim: Dim) -> int | None:
    """The value of a dim that stands for a plain number."""
    return dim.dimension if dim.derived_from_op and dim.derived_from_op.attribs else None


def _inputs(dim: Dim, kind: str) -> list[Dim]:
    return dim.derived_from_op.inputs if dim.derived_from_op and dim.derived_from_op.kind == kind else []


def add(first: Dim | int, second: Dim | int) -> Dim:
    """Neighbouring terms are gathered, so that growing by one frame per step builds no long chain."""
    a, b = _as_dim(first), _as_dim(second)
    left, right = _number(a), _number(b)
    if left == 0 or right == 0:
        return b if left == 0 else a
    if left and right:
        return _as_dim(left + right)
    head, tail = _inputs(a, "add") or (a, _ZERO)
    if right and right > 0 and (grown := _number(tail) or 0) > 0 and not head.derived_from_op:
        return _derive("add", head, _as_dim(grown + right))  # A shortcut, as each step of a search comes here.
    (m, own), (n, other) = _as_multiple(a), _as_multiple(b)
    if own is other:
        return multiply(m + n, own) if m + n else _ZERO
    if _gathers(a, b, end=1):
        return add(head, add(tail, b))
    if _gathers(b, a, end=0):
        head, tail = _inputs(b, "add")
        return add(add(a, head), tail)
    return _derive("add", a, b)


def _as_multiple(dim: Dim) -> tuple[int, Dim]:
    """n and d, so that the dim is n * d."""
    first, *others = _factors(dim)
    count = _number(first)
    return (1, dim) if count is None else (count, _product(others) if others else _ONE)


def _gathers(total: Dim, new: Dim, end: int) -> bool:
    """Whether `new` joins the term at that end of the sum. Sizes stop at zero, so (T - 2) + 1 is not T - 1."""
    added, unit = _as_multiple(new)
    term = total
    while inputs := _inputs(term, "add"):
        term = inputs[end]
        count, own = _as_multiple(term)
        if own is unit:
            only_shrinks = added < 0 and term is _inputs(total, "add")[end]
            return count + added == 0 or only_shrinks or (count + added > 0 and not _subtracts(total))
    return False


def _subtracts(dim: Dim) -> bool:
    return _as_multiple(dim)[0] < 0 or any(map(_subtracts, _inputs(dim, "add")))


def _factors(dim: Dim) -> list[Dim]:
    return [factor for part in _inputs(dim, "mul") for factor in _factors(part)] or [dim]


def _product(factors: list[Dim]) -> Dim:
    merged: list[Dim] = []
    for factor in factors:
        if merged and (earlier := _number(merged[-1])) is not None and (later := _number(factor)) is not None:
            merged.pop()
            factor = _as_dim(earlier * later)
        if _number(factor) != 1:
            merged.append(factor)
    return reduce(lambda a, b: _derive("mul", b, a), reversed(merged)) if merged else _ONE


def multiply(first: Dim | int, second: Dim | int) -> Dim:
    return _product([*_factors(_as_dim(first)), *_factors(_as_dim(second))])


def divide(kind: str, whole: Dim, part: Dim | int) -> Dim:
    a, b = _as_dim(whole), _as_dim(part)
    divisor = _number(b)
    if divisor == 1:
        return a
    if divisor == 0:
        raise UserError(f"{a} cannot be divided by 0.")
    step = -1 if kind.endswith("_left") else 1  # The side to remove from comes last.
    factors, removed = _factors(a)[::step], _factors(b)[::step]
    if factors[-len(removed) :] == removed:
        return _product(factors[: -len(removed)][::step])
    if divisor and (last := _number(factors[-1])) and last % divisor == 0:
        return _product([*factors[:-1], _as_dim(last // divisor)][::step])
    if divisor and (inner := _inputs(a, kind)) and (earlier := _number(inner[1])):
        return _derive(kind, inner[0], _as_dim(earlier * divisor))
    return _derive(kind, a, b)
