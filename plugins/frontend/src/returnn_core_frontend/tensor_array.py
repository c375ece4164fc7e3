"""`TensorArray`: collects the tensors of a loop."""

from __future__ import annotations

from collections.abc import Iterator

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._ops.common import adopt, lacks_sizes
from returnn_core_frontend._ops.creation import zeros
from returnn_core_frontend._ops.joining import stack, unstack

__all__ = ["TensorArray"]


class TensorArray:
    """A list of tensors like `tensor_template`, which can be stacked along a dim."""

    def __init__(self, tensor_template: Tensor) -> None:
        self.tensor_template = tensor_template
        self._items: list[Tensor] = []

    @classmethod
    def unstack(cls, tensor: Tensor, *, axis: Dim) -> TensorArray:
        """An array with one item for each position along the dim."""
        template = tensor.copy_template_new_dim_tags(tensor.remaining_dims(axis))
        template.feature_dim = None if tensor.feature_dim == axis else tensor.feature_dim
        array = cls(template)
        array._items = list(unstack(tensor, axis=axis))
        return array

    def push_back(self, tensor: Tensor) -> TensorArray:
        """Appends in place, and returns the array."""
        self._items.append(tensor)
        return self

    def stack(self, *, axis: Dim) -> Tensor:
        """All items along that dim."""
        template = self.tensor_template
        if not self._items:
            if lacks_sizes(axis):
                adopt(axis, Dim(0))
            if axis.get_dim_value():
                raise UserError(f"An empty TensorArray cannot be stacked along {axis}. Fill it with push_back.")
            return zeros(
                [axis, *template.dims],
                dtype=template.dtype,
                sparse_dim=template.sparse_dim,
                feature_dim=template.feature_dim,
            )
        stacked, _ = stack(self._items, out_dim=axis)
        stacked.sparse_dim = template.sparse_dim or stacked.sparse_dim
        return stacked

    def __getitem__(self, index: int | Tensor) -> Tensor:
        return self._items[int(index.raw_tensor) if isinstance(index, Tensor) else index]

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._items)
