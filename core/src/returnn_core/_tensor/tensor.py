"""`Tensor`: an array whose axes are named by dims."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from returnn_core._errors import UserError
from returnn_core._tensor import raw
from returnn_core._tensor.dim import Dim, DimKind
from returnn_core._tensor.run_context import require_run_context
from returnn_core._tensor.templates import dims_from_shape
from returnn_core._vocab.vocabulary import Vocabulary


class NotSpecified:
    """Marks an argument that was not given, where None has a meaning."""


class Tensor:
    """Pairs `raw_tensor` (a torch tensor, a NumPy array, or None in a template) with one dim per axis."""

    def __init__(
        self,
        name: str,
        dims: Sequence[Dim] | None = None,
        dtype: str | None = None,
        *,
        sparse_dim: Dim | None = None,
        feature_dim: Dim | None = None,
        feature_dim_axis: Any = NotSpecified,
        raw_tensor: Any = None,
        shape: Sequence[int | None] | None = None,
        dim: int | None = None,
        sparse: bool | None = None,
        dim_tags: Sequence[Dim] | None = None,
        vocab: Vocabulary | Mapping[str, Any] | None = None,
        available_for_inference: bool = True,
        time_dim_axis: Any = NotSpecified,
    ) -> None:
        if dims is not None and dtype is None:
            raise UserError(f"The tensor {name!r} has 'dims' and so needs a 'dtype'.")
        if isinstance(vocab, Mapping):
            vocab = Vocabulary.create_vocab(**vocab)
        if sparse and sparse_dim is None:
            size = vocab.num_labels if vocab and dim is None else dim
            sparse_dim = Dim(size, name=f"{name}:sparse", kind=DimKind.Feature)
        if vocab is not None and sparse_dim is not None:
            sparse_dim.vocab = vocab
        self.name, self.sparse_dim, self.raw_tensor = name, sparse_dim, raw_tensor
        self.available_for_inference, self.time_dim_axis = available_for_inference, time_dim_axis
        self.dtype = dtype or ("float32" if sparse_dim is None else "int32")
        self.feature_dim_axis: int | None = None
        if dims is not None:
            self.dims = tuple(dims)
        else:
            self._describe_the_older_way(dim_tags, shape, dim)
        if feature_dim is not None:
            self.feature_dim = feature_dim
        elif feature_dim_axis is not NotSpecified:
            self.feature_dim_axis = None if feature_dim_axis is None else feature_dim_axis % len(self.dims)

    def _describe_the_older_way(
        self, dim_tags: Sequence[Dim] | None, shape: Sequence[int | None] | None, dim: int | None
    ) -> None:
        self.dims = dims_from_shape(self.name, shape, dim, self.sparse) if dim_tags is None else tuple(dim_tags)
        if not self.sparse:
            self.feature_dim_axis = max((i for i, d in enumerate(self.dims) if d.is_static()), default=None)
        for axis_dim in self.dims:
            if dim_tags is None and axis_dim.is_dynamic():
                axis_dim.dyn_size_ext = Tensor(f"{axis_dim.name}:size", self.dims[:1], "int32")

    @property
    def sparse(self) -> bool:
        return self.sparse_dim is not None

    @property
    def vocab(self) -> Vocabulary | None:
        return None if self.sparse_dim is None else self.sparse_dim.vocab

    @property
    def feature_dim(self) -> Dim | None:
        return None if self.feature_dim_axis is None else self.dims[self.feature_dim_axis]

    @feature_dim.setter
    def feature_dim(self, dim: Dim | None) -> None:
        self.feature_dim_axis = None if dim is None else self.dims.index(dim)

    @property
    def dim(self) -> int | None:
        classes_or_features = self.sparse_dim or self.feature_dim
        return None if classes_or_features is None else classes_or_features.dimension

    @property
    def batch_shape(self) -> tuple[int | None, ...]:
        return tuple(dim.dimension for dim in self.dims)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The static sizes without the batch axis."""
        return tuple(dim.dimension for dim in self.dims if not dim.is_batch_dim())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def device(self) -> str | None:
        if self.raw_tensor is None:
            return None
        return "cpu" if raw.is_numpy(self.raw_tensor) else str(self.raw_tensor.device)

    def copy(self, name: str | None = None) -> Tensor:
        duplicate = copy.copy(self)
        duplicate.name = name or self.name
        return duplicate

    def copy_template(self, name: str | None = None, *, dtype: str | None = None) -> Tensor:
        template = self.copy(name)
        template.raw_tensor, template.dtype = None, dtype or self.dtype
        return template

    def mark_as_loss(self, name: str, **options: Any) -> None:
        require_run_context("mark_as_loss").mark_as_loss(loss=self, name=name, **options)

    def mark_as_output(self, name: str, *, shape: Sequence[Dim] | None = None) -> None:
        require_run_context("mark_as_output").mark_as_output(self, name, dims=shape)

    def mark_as_default_output(self, *, shape: Sequence[Dim] | None = None) -> None:
        self.mark_as_output("output", shape=shape)

    def __repr__(self) -> str:
        sparse = f", sparse_dim={self.sparse_dim}" if self.sparse else ""
        return f"Tensor({self.name!r}, {list(self.dims)}, {self.dtype!r}{sparse})"
