"""What the launcher says about this process, and what follows from it. Needs no torch."""

import os
import signal
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from returnn_core import Config, UserError
from returnn_core_engine_torch.distributed.options import KEY, is_distributed

_TORCHRUN_VARIABLE = "TORCHELASTIC_RUN_ID"
_POLL_SECONDS = 0.5


class Launch(NamedTuple):
    rank: int
    size: int
    local_rank: int


def find_launch(config: Config) -> Launch | None:
    """None unless the config asks for several ranks and a launcher has started this process."""
    if not is_distributed(config) or not {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        return None
    texts = {name: os.environ.get(name, "0").strip() for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")}
    if not all(text.isdecimal() for text in texts.values()) or int(texts["RANK"]) >= int(texts["WORLD_SIZE"]):
        raise UserError(f"The environment has {texts}, which describes no rank. Start the run with torchrun.")
    return Launch(*map(int, texts.values()))


def refuse_unjoined_ranks(config: Config) -> None:
    """They would all train the same, into the same files."""
    size = os.environ.get("WORLD_SIZE", "1") if _TORCHRUN_VARIABLE in os.environ else "1"
    if size != "1" and config.typed_value(KEY) is None:
        raise UserError(
            f"torchrun has started {size} processes, but the config does not set {KEY}. Add {KEY} = {{}} to train "
            f"together, or {KEY} = False if each is meant to train a model of its own."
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


def is_leader(config: Config) -> bool:
    launch = find_launch(config)
    return launch is None or launch.rank == 0


def name_log_files(config: Config) -> Config:
    """The config rewriter that gives each rank log files of its own."""
    if (launch := find_launch(config)) and (paths := config.list("log")):
        mark = f".torch-distrib-{launch.rank}-{launch.size}"
        config.set("log", [path if path == "stdout" else mark.join(os.path.splitext(path)) for path in paths])
    return config
