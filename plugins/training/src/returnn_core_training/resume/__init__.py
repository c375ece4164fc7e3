"""Where a run starts, and what a training saves so that it can go on."""

from returnn_core_training.resume.contents import Snapshot, read_model
from returnn_core_training.resume.finding import find_inference_start
from returnn_core_training.resume.manager import CheckpointManager
from returnn_core_training.resume.position import Position, read_position, write_position
from returnn_core_training.resume.start import StartState

__all__ = [
    "CheckpointManager",
    "Position",
    "Snapshot",
    "StartState",
    "find_inference_start",
    "read_model",
    "read_position",
    "write_position",
]
