"""Side features that follow a run through the `Observer` interface."""

from returnn_core_training.observers.dispatch import Observers, open_observers
from returnn_core_training.observers.interface import Observer, Pass, Run, Step
from returnn_core_training.observers.memory import MemoryWatch
from returnn_core_training.observers.mistakes import check_observer
from returnn_core_training.observers.slurm import ask_for_resubmission, slurm_seconds_left

__all__ = [
    "MemoryWatch",
    "Observer",
    "Observers",
    "Pass",
    "Run",
    "Step",
    "ask_for_resubmission",
    "check_observer",
    "open_observers",
    "slurm_seconds_left",
]
