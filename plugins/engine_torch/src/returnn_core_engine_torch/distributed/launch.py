"""What the launcher says about this process, and the log files' names that follow from it. Needs no torch."""

import os
from typing import NamedTuple

from returnn_core import Config, UserError
from returnn_core_engine_torch.distributed.options import is_distributed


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


def is_leader(config: Config) -> bool:
    launch = find_launch(config)
    return launch is None or launch.rank == 0


def name_log_files(config: Config) -> Config:
    """The config rewriter that gives each rank log files of its own."""
    if (launch := find_launch(config)) and (paths := config.list("log")):
        mark = f".torch-distrib-{launch.rank}-{launch.size}"
        config.set("log", [path if path == "stdout" else mark.join(os.path.splitext(path)) for path in paths])
    return config
