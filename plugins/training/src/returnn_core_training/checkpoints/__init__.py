"""Checkpoints on the disk: writing, verifying, listing and pruning them. An engine supplies the `FileFormat`."""

from returnn_core_training.checkpoints.best import best_checkpoint, stored_scores
from returnn_core_training.checkpoints.checkpoint import PARTIAL, PENDING, Checkpoint
from returnn_core_training.checkpoints.cleanup import needless_checkpoints
from returnn_core_training.checkpoints.file_format import Copier, FileFormat
from returnn_core_training.checkpoints.kept_scores import kept_scores
from returnn_core_training.checkpoints.manifest import MANIFEST, Manifest
from returnn_core_training.checkpoints.store import CheckpointStore
from returnn_core_training.damage import DamagedError, require_version

__all__ = [
    "MANIFEST",
    "PARTIAL",
    "PENDING",
    "Checkpoint",
    "CheckpointStore",
    "Copier",
    "DamagedError",
    "FileFormat",
    "Manifest",
    "best_checkpoint",
    "kept_scores",
    "needless_checkpoints",
    "require_version",
    "stored_scores",
]
