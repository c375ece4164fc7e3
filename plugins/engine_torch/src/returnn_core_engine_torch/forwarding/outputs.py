"""A batch's outputs as plain data, which can go to another rank or to the disk, and their parts for each sequence."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from returnn_core import Dim, Tensor, TensorDict, UserError
from returnn_core.kit import Array, Cursor


class Values(NamedTuple):
    """A tensor whose dims are indices into `BatchOutputs.axes`."""

    name: str
    array: Array
    axes: tuple[int, ...]
    sparse_axis: int | None
    feature_axis: int | None


class Axis(NamedTuple):
    name: str | None
    kind: str | None
    size: int | None
    is_batch: bool
    has_vocabulary: bool
    lengths: Values | None


class BatchOutputs(NamedTuple):
    tags: list[str]
    tensors: dict[str, Values]
    axes: list[Axis]


class Computed(NamedTuple):
    """What one batch gave. It has several parts if it had to be split for lack of memory."""

    end: Cursor
    parts: list[BatchOutputs]


_DimKey: TypeAlias = tuple[int, str | None, int | None]


class OutputDims:
    """Turns outputs into plain data and back.

    It remembers the dims of this process's latest step. So a callback gets the model's own dims, with their
    vocabularies, also for outputs that another process has computed.
    """

    def __init__(self) -> None:
        self._known: dict[_DimKey, Dim] = {}

    def to_plain(self, outputs: TensorDict, tags: list[str]) -> BatchOutputs:
        """Copies all that it needs at once, as the dims change with the next batch."""
        packer = _Packer(len(tags))
        tensors = {name: packer.output(name, tensor) for name, tensor in outputs.data.items()}
        for dim, index in packer.indices.items():
            self._known[index, dim.name, dim.dimension] = dim
        return BatchOutputs(list(tags), tensors, packer.axes)

    def per_sequence(self, batch: BatchOutputs) -> Iterator[tuple[str, TensorDict]]:
        """Each tag with its outputs: NumPy arrays without the batch axis and without padding."""
        dims = [self._dim(index, axis) for index, axis in enumerate(batch.axes)]
        for row, tag in enumerate(batch.tags):
            cutter = _Cutter(batch.axes, dims, row)
            outputs = TensorDict()
            for name, values in batch.tensors.items():
                outputs.data[name] = cutter.cut(values)
            yield tag, outputs

    def _dim(self, index: int, axis: Axis) -> Dim:
        key = index, axis.name, axis.size
        if key not in self._known:
            kind = Dim.Types(axis.kind) if axis.kind else None
            self._known[key] = Dim(axis.size, name=axis.name, kind=kind)
        return self._known[key]


class _Packer:
    """Numbers the dims as it meets them, so that the same step always gives the same numbers."""

    def __init__(self, num_seqs: int) -> None:
        self.indices: dict[Dim, int] = {}
        self.axes: list[Axis] = []
        self._num_seqs = num_seqs

    def output(self, name: str, tensor: Tensor) -> Values:
        shape = tuple(tensor.raw_tensor.shape)
        if [size for dim, size in zip(tensor.dims, shape, strict=True) if dim.is_batch_dim()] != [self._num_seqs]:
            raise UserError(
                f"The output {name!r} has the dims {list(tensor.dims)} and the shape {shape}. "
                f"Give it a batch axis with one entry for each of the {self._num_seqs} sequences."
            )
        return self._values(tensor, name)

    def _values(self, tensor: Tensor, output: str) -> Values:
        for dim in tensor.dims:
            self._add_lengths(dim, output)
        axes = tuple(self._index(dim) for dim in tensor.dims)
        sparse_axis = None if tensor.sparse_dim is None else self._index(tensor.sparse_dim)
        feature_axis = None if tensor.feature_dim is None else self._index(tensor.feature_dim)
        return Values(tensor.name, _numpy(tensor.raw_tensor), axes, sparse_axis, feature_axis)

    def _index(self, dim: Dim) -> int:
        if dim not in self.indices:
            self.indices[dim] = len(self.axes)
            kind = dim.kind.value if dim.kind else None
            self.axes.append(Axis(dim.name, kind, dim.dimension, dim.is_batch_dim(), dim.vocab is not None, None))
        return self.indices[dim]

    def _add_lengths(self, dim: Dim, output: str) -> None:
        index = self._index(dim)
        if dim.is_batch_dim() or self.axes[index].lengths is not None:
            return
        if dim.is_static() and dim.dyn_size is None:  # Some searches give lengths to a dim of the padded size.
            return
        sizes = dim.dyn_size_ext
        if sizes is None or sizes.raw_tensor is None:
            raise UserError(
                f"{dim} of the output {output!r} has no lengths in this batch. Set them in the step, as in "
                f"get_run_ctx().expected_outputs[{output!r}].dims[1].dyn_size_ext.raw_tensor = lengths"
            )
        lengths = self._values(sizes, output)
        self.axes[index] = self.axes[index]._replace(lengths=lengths)


class _Cutter:
    """Takes one sequence out of tensors. Its tensors share a new dim for each axis that has lengths."""

    def __init__(self, axes: list[Axis], dims: list[Dim], row: int) -> None:
        self._axes = axes
        self._batch_dims = dims
        self._row = row
        self._own: dict[int, tuple[Dim, int]] = {}

    def cut(self, values: Values) -> Tensor:
        selection: list[Any] = []
        dims = []
        feature_dim = None
        for index in values.axes:
            if self._axes[index].is_batch:
                selection.append(self._row)
                continue
            dim, length = self._dim_and_length(index)
            selection.append(slice(length))
            dims.append(dim)
            if index == values.feature_axis:
                feature_dim = dim
        sparse_dim = None if values.sparse_axis is None else self._batch_dims[values.sparse_axis]
        array = values.array[(*selection, ...)].copy()  # A view would keep the whole batch alive.
        tensor = Tensor.wrap(array, tuple(dims), sparse_dim, feature_dim)
        tensor.name = values.name
        return tensor

    def _dim_and_length(self, index: int) -> tuple[Dim, int | None]:
        lengths, dim = self._axes[index].lengths, self._batch_dims[index]
        if lengths is None:
            return dim, None
        if index not in self._own:
            sizes = self.cut(lengths)
            longest = max(sizes.raw_tensor.ravel().tolist(), default=0)
            self._own[index] = Dim(sizes, name=dim.name, kind=dim.kind), int(longest)
        return self._own[index]


def _numpy(raw: Any) -> Array:
    """A copy, as a step may write into the same buffer for the next batch."""
    if not isinstance(raw, torch.Tensor):
        return np.array(raw)
    if raw.dtype == torch.bfloat16:
        raw = raw.float()
    array: Array = raw.detach().to("cpu", copy=True).numpy(force=True)
    return array
