"""Random tensors, drawn from torch's global generator."""

from collections.abc import Sequence
from typing import Any

import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._ops.common import aligned
from returnn_core_frontend._ops.creation import zeros

__all__ = ["random_normal", "random_uniform"]


def random_uniform(dims: Sequence[Dim], *, minval: Any = None, maxval: Any = None, **options: Any) -> Tensor:
    """Within [minval, maxval), by default [0, 1). The bounds may be Tensors. `options` are those of `zeros`."""
    result = zeros(dims, **options)
    raw = result.raw_tensor
    if maxval is None and not raw.is_floating_point():
        if result.sparse_dim is None:
            raise UserError("random_uniform needs maxval or sparse_dim to draw integers.")
        maxval = result.sparse_dim.get_dim_value()
    low, high = _parameter(minval, 0, result), _parameter(maxval, 1, result)
    if not torch.is_tensor(low) and not torch.is_tensor(high):
        (raw.uniform_ if raw.is_floating_point() else raw.random_)(low, high)
    elif raw.is_floating_point():
        result.raw_tensor = raw.uniform_() * (high - low) + low
    else:
        raw.copy_(torch.randint(2**31, raw.shape, device=raw.device) % (high - low) + low)
    return result


def random_normal(dims: Sequence[Dim], *, mean: Any = 0.0, stddev: Any = 1.0, **options: Any) -> Tensor:
    result = zeros(dims, **options)
    result.raw_tensor = result.raw_tensor.normal_() * _parameter(stddev, 1, result) + _parameter(mean, 0, result)
    return result


def _parameter(value: Any, default: int, result: Tensor) -> Any:
    if not isinstance(value, Tensor):
        return default if value is None else value
    return aligned(value, result.dims).to(result.raw_tensor.device) if value.dims else value.raw_tensor.item()
