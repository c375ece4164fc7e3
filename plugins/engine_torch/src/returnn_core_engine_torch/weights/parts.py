"""Tensors that may be divided among the ranks."""

import torch


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """What this rank holds of it, in the same memory and without gradients."""
    tensor = tensor.detach()
    if hasattr(tensor, "to_local"):
        tensor = tensor.to_local()
    return tensor


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """All of it. All ranks have to ask, and get it in the host's memory if it was divided."""
    if hasattr(tensor, "full_tensor"):
        tensor = tensor.full_tensor().cpu()
    return tensor
