"""What surrounds an engine's task: its resources, its exit status, and the supervisor of a training."""

from returnn_core_training.tasks.cleanup import clean_up_after_asking
from returnn_core_training.tasks.running import run_task, run_training_task

__all__ = ["clean_up_after_asking", "run_task", "run_training_task"]
