"""The datasets of a job, and what a step gets of them."""

from returnn_core_training.data.conditions import conditions, warn_of_changes, warn_of_other_data
from returnn_core_training.data.datasets import (
    open_evaluation_sets,
    open_forward_set,
    open_training_set,
    training_set_of,
)
from returnn_core_training.data.extern_data import POSITION_KEY, TAG_KEY, Declaration, declare
from returnn_core_training.data.filler import Filler

__all__ = [
    "POSITION_KEY",
    "TAG_KEY",
    "Declaration",
    "Filler",
    "conditions",
    "declare",
    "open_evaluation_sets",
    "open_forward_set",
    "open_training_set",
    "training_set_of",
    "warn_of_changes",
    "warn_of_other_data",
]
