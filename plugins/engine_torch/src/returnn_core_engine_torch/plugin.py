"""What the torch engine offers. Nothing here imports torch."""

import faulthandler
import signal
import sys

from returnn_core.hookspecs import Command, Rewriter, hookimpl
from returnn_core_engine_torch.keys import ACCEPTED_KEYS, READ_KEYS, REFUSED_KEYS

_PACKAGE = "returnn_core_engine_torch"
STACK_DUMP_SIGNAL = signal.SIGURG  # Processes ignore it by default, so it is safe to send to any of them.


@hookimpl
def offer_engines() -> dict[str, dict[str, str]]:
    tasks = {"train": "train", "forward": "forward", "eval": "evaluate", "cleanup_old_models": "clean_up"}
    return {"torch": {task: f"{_PACKAGE}.tasks:{function}" for task, function in tasks.items()}}


@hookimpl
def offer_engine_observers() -> dict[str, dict[str, str]]:
    modules = ("log", "lovely_tensors", "memory", "progress", "slurm", "stall", "tensorboard")
    return {module: {"torch": f"{_PACKAGE}.observers.{module}:observe"} for module in modules}


@hookimpl
def offer_commands() -> dict[str, Command]:
    return {
        "average-checkpoints": Command(f"{_PACKAGE}.commands.average:main", "write the mean of several checkpoints"),
        "check": Command(f"{_PACKAGE}.commands.check.command:main", "list all faults of a config and its data"),
        "checkpoint": Command(f"{_PACKAGE}.commands.checkpoint.command:main", "show, verify or clean up checkpoints"),
        "scores": Command(f"{_PACKAGE}.commands.scores.command:main", "show or plot the scores of trainings"),
        "export-onnx": Command(f"{_PACKAGE}.commands.export_onnx:main", "export forward_step as an ONNX file"),
    }


@hookimpl
def offer_config_rewriters() -> dict[str, Rewriter]:
    return {"log_per_rank": Rewriter(f"{_PACKAGE}.distributed.launch:name_log_files", order=50)}


@hookimpl
def offer_config_keys() -> list[str]:
    return [*READ_KEYS, *ACCEPTED_KEYS, *REFUSED_KEYS]


@hookimpl
def set_up_process() -> None:
    """Each process, data workers too, prints its stacks on a native crash and when a stalled run asks for them."""
    if sys.__stderr__ is not None:
        faulthandler.enable(sys.__stderr__)
        faulthandler.register(STACK_DUMP_SIGNAL, sys.__stderr__, chain=False)
