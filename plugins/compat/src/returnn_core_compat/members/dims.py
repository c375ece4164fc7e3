"""Methods of `Dim`."""

import copy
from typing import Any

from returnn_core import Dim, Tensor, single_step_dim


def hashed_state(dim: Dim) -> dict[str, Any]:
    """What Sisyphus hashes. The name is no part of it, so renaming a dim does not run a job again."""
    if dim.kind is None:
        return {"dim": dim.dimension}
    return {"dim": dim.dimension, "kind": dim.kind.value}


def can_be_used_as_dim(dim: Dim) -> bool:
    return dim is not single_step_dim


def get_dyn_size_ext_for_device(dim: Dim, device: str | None) -> Tensor:
    """The sizes on that device. None means the CPU."""
    return dim.get_size_tensor(device=device or "cpu")


def copy_from(dim: Dim, other: Dim) -> None:
    """Takes over the sizes of `other`, and stays unequal to it."""
    dim.dimension = other.dimension
    dim.capacity = other.capacity
    dim.dyn_size_ext = copy.copy(other.dyn_size_ext)


def sorts_before(dim: Dim, other: Dim) -> bool:
    """By name, so that sorting gives the same in each run."""
    return (dim.name or "") < (other.name or "")
