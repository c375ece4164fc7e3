"""The `:meta:` entries that the score file has for each trained epoch."""

import platform
import re
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from returnn_core_engine_torch.checkpoints.saver import engine_version
from returnn_core_engine_torch.distributed.team import Team
from returnn_core_engine_torch.progress import Progress


def epoch_meta(progress: Progress, first_rate: float, device: torch.device, team: Team) -> dict[str, Any]:
    meta = {
        "global_train_step": progress.first_step,
        "global_train_step_end": progress.step,
        "effective_learning_rate": first_rate,
        "epoch_num_train_steps": progress.current.steps,
        "epoch_train_time_secs": round(progress.current.seconds),
        "time": time.strftime("%Y-%m-%d-%H-%M-%S (UTC%z)"),
        "hostname": socket.gethostname(),
        "device": str(device),
        "cpu": _cpu_name(),
        "distributed": team.reduce_type and f"<DistributedContext size={team.size} reduce_type={team.reduce_type}>",
        "returnn": engine_version(),
        "torch": str(torch.__version__),
    }
    if device.type == "cuda":
        meta["device"] = torch.cuda.get_device_name(device)
        meta["epoch_peak_mem_alloc_gb"] = round(torch.cuda.max_memory_allocated(device) / 2**30, 3)
        meta["epoch_peak_mem_reserved_gb"] = round(torch.cuda.max_memory_reserved(device) / 2**30, 3)
    return meta


def _cpu_name() -> str:
    with suppress(OSError):
        if match := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(errors="replace"), re.M):
            return match[1]
    return platform.machine()
