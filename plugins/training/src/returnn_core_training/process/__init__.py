"""The process around a training: signals, locks, seeds and tracebacks."""

from returnn_core_training.process.collector import freezing_imports
from returnn_core_training.process.lock import checkpoint_lock, output_lock
from returnn_core_training.process.seeding import note_generators, seed_generators
from returnn_core_training.process.stopping import STACK_DUMP_SIGNAL, Stopped, StopRequest, stop_for
from returnn_core_training.process.tracebacks import users_frames

__all__ = [
    "STACK_DUMP_SIGNAL",
    "StopRequest",
    "Stopped",
    "checkpoint_lock",
    "freezing_imports",
    "note_generators",
    "output_lock",
    "seed_generators",
    "stop_for",
    "users_frames",
]
