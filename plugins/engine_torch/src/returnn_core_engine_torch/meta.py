"""The `:meta:` entries of a trained epoch in the score file."""

from typing import Any

import torch

from returnn_core_engine_torch.checkpoints.file_format import TORCH_FILES
from returnn_core_engine_torch.distributed.team import Team
from returnn_core_training.resume import Position
from returnn_core_training.scores import epoch_meta


def describe_epoch(position: Position, first_rate: float, device: torch.device, team: Team) -> dict[str, Any]:
    meta = epoch_meta(position.first_step, position.step, first_rate, position.current.seconds)
    meta["device"] = str(device)
    meta["distributed"] = team.reduce_type and f"<DistributedContext size={team.size} reduce_type={team.reduce_type}>"
    meta["returnn"] = TORCH_FILES.writer_version()
    meta["torch"] = str(torch.__version__)
    if device.type == "cuda":
        meta["device"] = torch.cuda.get_device_name(device)
        meta["epoch_peak_mem_alloc_gb"] = round(torch.cuda.max_memory_allocated(device) / 2**30, 3)
        meta["epoch_peak_mem_reserved_gb"] = round(torch.cuda.max_memory_reserved(device) / 2**30, 3)
    return meta
