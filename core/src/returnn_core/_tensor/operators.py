"""The operators of `Tensor`. They match axes by dim and broadcast over missing ones."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from returnn_core._errors import UserError
from returnn_core._tensor import raw
from returnn_core._tensor.axes import is_same_order, union_of_dims

if TYPE_CHECKING:
    from returnn_core._tensor.dim import Dim
    from returnn_core._tensor.tensor import Tensor

Operation = Callable[[Any, Any], Any]


def unary(operation: Callable[[Any], Any]) -> Callable[[Tensor], Tensor]:
    def method(a: Tensor) -> Tensor:
        return a.wrap(operation(a.raw_tensor), a.dims, a.sparse_dim, a.feature_dim)

    return method


def binary(operation: Operation, *, compares: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(a: Tensor, b: Any) -> Tensor:
        left, dims, sparse_dim, feature_dim = a.raw_tensor, a.dims, a.sparse_dim, a.feature_dim
        if type(b) is float or type(b) is int:
            right = b
        elif hasattr(b, "raw_tensor"):
            right = b.raw_tensor
            if not is_same_order(dims, b.dims):
                left, right, dims = _broadcast(a, b)
            if type(left) is not type(right):
                left, right = _in_one_library(left, right)
            leader, other = (a, b) if dims is a.dims or dims is not b.dims else (b, a)
            feature_dim = leader.feature_dim or other.feature_dim
            if sparse_dim or b.sparse_dim:
                sparse_dim = _classes_of_result(leader, other, dims)
        else:
            right = _scalar(b, a)
        try:
            result = operation(left, right)
        except (RuntimeError, TypeError, ValueError) as error:
            error.add_note(f"The operands are {a} and {b}.")
            raise
        return a.wrap(result, dims, None if compares else sparse_dim, feature_dim)

    return method


def reflected(operation: Operation) -> Callable[[Tensor, Any], Tensor]:
    return binary(lambda a, b: operation(b, a))


def equality(operation: Operation) -> Callable[[Tensor, Any], Any]:
    """Elementwise, except that templates and foreign objects compare by identity."""
    elementwise = binary(operation, compares=True)

    def method(a: Tensor, b: Any) -> Any:
        comparable = isinstance(b, int | float) or hasattr(b, "dtype") or (isinstance(b, str) and a.dtype == "string")
        if not comparable or a.raw_tensor is None or getattr(b, "raw_tensor", b) is None:
            return (a is b) == (operation is operator.eq)
        return elementwise(a, b)

    return method


def _broadcast(a: Tensor, b: Tensor) -> tuple[Any, Any, tuple[Dim, ...]]:
    # Trailing axes broadcast by themselves. Only a CPU tensor without axes may join one on a GPU.
    if not b.dims or is_same_order(a.dims[-len(b.dims) :], b.dims):
        return a.raw_tensor, b.raw_tensor, a.dims
    if not a.dims:
        return a.raw_tensor, b.raw_tensor, b.dims
    dims = union_of_dims(a.dims, b.dims)
    if len(dims) == len(b.dims) > len(a.dims):
        dims = b.dims
    return a.copy_compatible_to_dims_raw(dims), b.copy_compatible_to_dims_raw(dims), dims


def _classes_of_result(a: Tensor, b: Tensor, dims: tuple[Dim, ...]) -> Dim | None:
    are_unrelated = a.sparse and b.sparse and a.sparse_dim != b.sparse_dim and len(a.dims) < len(dims)
    return a.sparse_dim or b.sparse_dim if "int" in a.dtype and "int" in b.dtype and not are_unrelated else None


def _in_one_library(left: Any, right: Any) -> tuple[Any, Any]:
    if left is None or right is None or raw.is_numpy(left) == raw.is_numpy(right):
        return left, right
    return (raw.like(left, right), right) if raw.is_numpy(left) else (left, raw.like(right, left))


def _scalar(value: Any, tensor: Tensor) -> Any:
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        raise UserError(f"{tensor} cannot be combined with an array without dims. Wrap that in convert_to_tensor.")
    return value.item() if raw.is_numpy(value) else value
