"""What the launcher says about this process, and what follows from it. Needs no torch."""

import os
import signal
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from returnn_core import Config, UserError
from returnn_core_engine_torch.job.distributed import DistributedKeys, is_distributed

_TORCHRUN_VARIABLE = "TORCHELASTIC_RUN_ID"
_POLL_SECONDS = 0.5


class Launch(NamedTuple):
    rank: int
    size: int
    local_rank: int
    numbered_by_slurm: bool = False  # Which may also have hidden the other ranks' GPUs.


def find_launch() -> Launch | None:
    """None unless a launcher has started this process. Ask only if the config wants several ranks."""
    if not {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        return None
    by_slurm = "LOCAL_RANK" not in os.environ and "SLURM_LOCALID" in os.environ
    local = "SLURM_LOCALID" if by_slurm else "LOCAL_RANK"
    texts = {name: os.environ.get(name, "0").strip() for name in ("RANK", "WORLD_SIZE", local)}
    if not all(text.isdecimal() for text in texts.values()) or int(texts["RANK"]) >= int(texts["WORLD_SIZE"]):
        raise UserError(f"The environment has {texts}, which describes no rank. Start the run with torchrun.")
    rank, size, local_rank = map(int, texts.values())
    return Launch(rank, size, local_rank, by_slurm)


def refuse_unjoined_ranks(keys: DistributedKeys) -> None:
    """They would all train the same, into the same files."""
    size = os.environ.get("WORLD_SIZE", "1")
    if _TORCHRUN_VARIABLE in os.environ and size != "1" and keys.torch_distributed is None:
        raise UserError(
            f"torchrun has started {size} processes, but the config does not set torch_distributed. Add "
            "torch_distributed = {} to train together, or torch_distributed = False if each is meant to train a "
            "model of its own."
        )


def follow_torchrun() -> None:
    """Ranks have sessions of their own. They would outlive a killed torchrun, and keep its GPUs and files."""
    if _TORCHRUN_VARIABLE not in os.environ:
        return
    import psutil

    # The session's first process is torchrun's child: this one, or a script around it.
    watched = [psutil.Process()]
    with suppress(psutil.Error):
        watched += [p for p in watched[0].parents() if p.pid == os.getsid(0) and _TORCHRUN_VARIABLE in p.environ()]

    def wait_for_end(parents: list[int]) -> None:
        with suppress(psutil.NoSuchProcess):
            while [process.ppid() for process in watched] == parents:
                time.sleep(_POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)

    parents = [process.ppid() for process in watched]
    threading.Thread(target=wait_for_end, args=[parents], name="torchrun-lifeline", daemon=True).start()


def is_leader(wants_ranks: bool) -> bool:
    launch = find_launch() if wants_ranks else None
    return launch is None or launch.rank == 0


def name_log_files(config: Config) -> Config:
    """The config rewriter that gives each rank log files of its own."""
    launch = find_launch() if is_distributed(config) else None
    paths = config.list("log")
    if launch and paths:
        mark = f".torch-distrib-{launch.rank}-{launch.size}"
        config.set("log", [path if path == "stdout" else mark.join(os.path.splitext(path)) for path in paths])
    return config
