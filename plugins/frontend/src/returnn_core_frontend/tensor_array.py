"""`TensorArray`: collects the tensors of a loop."""

from __future__ import annotations

from collections.abc import Iterator

from returnn_core import Dim, Tensor
from returnn_core_frontend._ops.creation import zeros
from returnn_core_frontend._ops.joining import stack, unstack

__all__ = ["TensorArray"]


class TensorArray:
    def __init__(self, tensor_template: Tensor) -> None:
        self.tensor_template = tensor_template
        self._items: tuple[Tensor, ...] = ()

    @classmethod
    def unstack(cls, tensor: Tensor, *, axis: Dim) -> TensorArray:
        array = cls(tensor.copy_template_new_dim_tags(tensor.remaining_dims(axis)))
        array._items = unstack(tensor, axis=axis)
        return array

    def push_back(self, tensor: Tensor) -> TensorArray:
        """The array to use from now on."""
        array = TensorArray(self.tensor_template)
        array._items = (*self._items, tensor)
        return array

    def stack(self, *, axis: Dim) -> Tensor:
        template = self.tensor_template
        if not self._items:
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
