"""`returnn.torch.util.rope`."""

import torch

from returnn_core import Dim, Tensor
from returnn_core_frontend import attention


def apply_rope(x: torch.Tensor, pos_enc: torch.Tensor) -> torch.Tensor:
    """The rotary encoding of `rf` on raw tensors that broadcast against each other. Features are the last axis."""
    x, pos_enc = torch.broadcast_tensors(x, pos_enc)
    dims = tuple(Dim(size) for size in x.shape)
    rotated = attention.apply_rope(Tensor.wrap(x, dims), Tensor.wrap(pos_enc, dims), dims[-1])
    result: torch.Tensor = rotated.copy_compatible_to_dims_raw(dims)
    return result
