"""Which device a rank takes."""

import socket

import torch
import torch.distributed as dist

from returnn_core import UserError
from returnn_core_engine_torch.device import choose_device
from returnn_core_engine_torch.distributed.group import Group
from returnn_core_engine_torch.distributed.launch import Launch


def device_of_rank(name: str | None, launch: Launch) -> torch.device:
    index = launch.local_rank
    if launch.numbered_by_slurm and torch.cuda.device_count() == 1:  # As with srun --gpus-per-task 1.
        index = 0
    device = choose_device(name, index)
    if device.type not in ("cpu", "cuda"):
        raise UserError(f"torch_distributed does not work on the device {device}. Pass ++device cpu.")
    return device


def refuse_shared_gpu(device: torch.device, group: Group) -> None:
    """NCCL would fail later, without naming the cause. With gloo, ranks can share a GPU."""
    if device.type != "cuda" or "nccl" not in dist.get_backend_config():
        return
    own = socket.gethostname(), str(torch.cuda.get_device_properties(device).uuid)
    sharing = [rank for rank, gpu in enumerate(group.all_gather(own, "compare the GPUs")) if gpu == own]
    if len(sharing) > 1:
        raise UserError(
            f"The ranks {sharing} have all taken the GPU {device} of {own[0]}, and NCCL needs one for each. "
            'Set device = "gpu", without an index, and start the ranks with torchrun or give each its LOCAL_RANK.'
        )
