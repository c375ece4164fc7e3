"""`extern_data`: what the step declares, filled for each batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from returnn_core import Dim, Tensor, TensorDict, UserError, batch_dim
from returnn_core.kit import Batch
from returnn_core_engine_torch.steps.tensor_ops import dtype_name
from returnn_core_training.data import POSITION_KEY, TAG_KEY, Declaration


class ExternData:
    def __init__(self, declaration: Declaration, device: torch.device) -> None:
        self.keys = declaration.data_keys
        self._device = device
        self._templates = dict(declaration.used)
        self._templates.setdefault(TAG_KEY, Tensor(TAG_KEY, [batch_dim], "string"))
        dims = [dim for entry in declaration.declared.values() for dim in entry.dims]
        self._varying = list(dict.fromkeys(dim for dim in dims if not dim.is_static()))

    def bind(self, batch: Batch, arrays: Mapping[str, Any]) -> TensorDict:
        """The step's argument. The dims lose the sizes of the last batch and get those of this one."""
        result = TensorDict()
        sized: set[Dim] = set()
        for key, template in self._templates.items():
            raw = self._values(key, batch, arrays)
            _require_shape(template, raw.shape)
            for axis, dim in enumerate(template.dims):
                if dim.dimension is None and dim not in sized:
                    sized.add(dim)
                    dim.dyn_size_ext = _sizes(batch, key, axis, template.dims[0])
            tensor = template.copy_template(dtype=dtype_name(raw))
            tensor.raw_tensor = raw
            result.data[key] = tensor
        for dim in self._varying:
            if dim not in sized:
                dim.reset_sizes()
        return result

    def _values(self, key: str, batch: Batch, arrays: Mapping[str, Any]) -> Any:
        if key == TAG_KEY:
            return np.array(batch.tags)
        if key == POSITION_KEY and key not in self.keys:
            positions = batch.positions
            if len(positions) == 0:  # The batch is from no epoch, as a filler is.
                positions = np.arange(len(batch.tags))
            return torch.tensor(positions, dtype=torch.int64).to(self._device, non_blocking=True)
        return arrays[key]


def _require_shape(template: Tensor, shape: Sequence[int]) -> None:
    dims = template.dims
    if len(shape) != len(dims) or any(dim.dimension not in (None, size) for dim, size in zip(dims, shape, strict=True)):
        raise UserError(f"extern_data declares {template}, but the data has the shape {tuple(shape)}.")


def _sizes(batch: Batch, key: str, axis: int, batch_axis: Dim) -> Tensor:
    if axis == 0:
        return Tensor.wrap(torch.from_numpy(np.array(len(batch.tags), np.int32)), ())
    lengths = batch.lengths[key] if axis == 1 else np.full(len(batch.tags), batch.data[key].shape[axis])
    return Tensor.wrap(torch.from_numpy(lengths.astype(np.int32)), (batch_axis,))
