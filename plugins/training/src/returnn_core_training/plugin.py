"""What the training layer offers."""

import faulthandler
import sys

from returnn_core.hookspecs import Command, hookimpl
from returnn_core_training.job import Job
from returnn_core_training.process import STACK_DUMP_SIGNAL, note_generators

_PACKAGE = "returnn_core_training"


@hookimpl
def offer_commands() -> dict[str, Command]:
    return {
        "check": Command(f"{_PACKAGE}.commands.check:main", "list all faults of a config and its data"),
        "profile": Command(f"{_PACKAGE}.commands.profile:main", "time the stages of a config's data path"),
        "scores": Command(f"{_PACKAGE}.commands.scores.command:main", "show or plot the scores of trainings"),
    }


@hookimpl
def offer_engine_observers() -> dict[str, dict[str, str]]:
    modules = ("log", "memory", "progress", "slurm", "stall")
    return {module: {"*": f"{_PACKAGE}.observers.{module}:observe"} for module in modules}


@hookimpl
def offer_config_keys() -> list[str]:
    return Job.known_keys()


@hookimpl
def set_up_process() -> None:
    """Each process, data workers too, prints its stacks on a native crash and when a stalled run asks for them."""
    note_generators()
    if sys.__stderr__ is not None:
        faulthandler.enable(sys.__stderr__)
        faulthandler.register(STACK_DUMP_SIGNAL, sys.__stderr__, chain=False)
