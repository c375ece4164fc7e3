"""The `:meta:` entries that the score file has for each trained epoch."""

import platform
import re
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Any


def epoch_meta(first_step: int, end_step: int, first_rate: float, seconds: float) -> dict[str, Any]:
    """The entries that every engine has, by RETURNN's names. The steps are global ones."""
    return {
        "global_train_step": first_step,
        "global_train_step_end": end_step,
        "effective_learning_rate": first_rate,
        "epoch_num_train_steps": end_step - first_step,
        "epoch_train_time_secs": round(seconds),
        "time": time.strftime("%Y-%m-%d-%H-%M-%S (UTC%z)"),
        "hostname": socket.gethostname(),
        "cpu": _cpu_name(),
    }


def _cpu_name() -> str:
    with suppress(OSError):
        match = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(errors="replace"), re.M)
        if match:
            return match[1]
    return platform.machine()
