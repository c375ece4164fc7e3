"""A batch's outputs, taken apart into NumPy arrays per sequence without padding."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from returnn_core import Dim, Tensor, TensorDict, UserError
from returnn_core.kit import Array
from returnn_core_engine_torch.steps.tensor_ops import dtype_name


class BatchOutputs:
    """Copies all that it needs at once, as the dims change with the next batch."""

    def __init__(self, outputs: TensorDict, size: int) -> None:
        self._outputs, self._size = outputs.copy_template().data, size
        self._arrays = {name: _numpy(tensor.raw_tensor) for name, tensor in outputs.data.items()}
        self._sizes: dict[Dim, tuple[Tensor, Array]] = {}
        for name, tensor in self._outputs.items():
            shape = self._arrays[name].shape
            if [n for dim, n in zip(tensor.dims, shape, strict=True) if dim.is_batch_dim()] != [size]:
                raise UserError(
                    f"The output {name!r} has the dims {list(tensor.dims)} and the shape {shape}. "
                    f"Give it a batch axis with one entry for each of the {size} sequences."
                )
            self._collect_sizes(name, tensor.dims)

    def __iter__(self) -> Iterator[TensorDict]:
        for index in range(self._size):
            own_dims: dict[Dim, Dim] = {}
            yield TensorDict(
                {name: self._cut(tensor, self._arrays[name], index, own_dims) for name, tensor in self._outputs.items()}
            )

    def _collect_sizes(self, name: str, dims: tuple[Dim, ...]) -> None:
        for dim in dims:
            if dim.is_static() or dim.is_batch_dim() or dim in self._sizes:
                continue
            if (sizes := dim.dyn_size_ext) is None or sizes.raw_tensor is None:
                raise UserError(
                    f"{dim} of the output {name!r} has no lengths in this batch. Set them in the step, as in "
                    f"get_run_ctx().expected_outputs[{name!r}].dims[1].dyn_size_ext.raw_tensor = lengths"
                )
            self._sizes[dim] = sizes.copy_template(), _numpy(sizes.raw_tensor)
            self._collect_sizes(name, sizes.dims)

    def _cut(self, template: Tensor, array: Array, index: int, own_dims: dict[Dim, Dim]) -> Tensor:
        selection: list[Any] = []
        for dim in template.dims:
            if dim in self._sizes and dim not in own_dims:
                own_dims[dim] = Dim(self._cut(*self._sizes[dim], index, own_dims), name=dim.name, kind=dim.kind)
            length = own_dims[dim].get_dim_value() if dim in own_dims else None
            selection.append(index if dim.is_batch_dim() else slice(length))
        feature_dim = template.feature_dim
        return Tensor(
            template.name,
            [own_dims.get(dim, dim) for dim in template.dims if not dim.is_batch_dim()],
            dtype_name(array),
            sparse_dim=template.sparse_dim,
            feature_dim=None if feature_dim is None else own_dims.get(feature_dim, feature_dim),
            raw_tensor=array[(*selection, ...)].copy(),  # A view would keep the whole batch alive.
        )


def _numpy(raw: Any) -> Array:
    if not isinstance(raw, torch.Tensor):
        return np.asarray(raw)
    return (raw.float() if raw.dtype == torch.bfloat16 else raw).numpy(force=True)
