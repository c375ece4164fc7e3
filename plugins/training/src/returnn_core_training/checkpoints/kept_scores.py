"""The scores in the manifests, from which a lost score file is rebuilt.

A new manifest has the scores of all epochs. Once there is a newer checkpoint, it keeps only those since the checkpoint
before it. So each score is stored twice, however long the training is and whatever is pruned.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

import attrs

from returnn_core_training.checkpoints.checkpoint import Checkpoint
from returnn_core_training.checkpoints.file_format import FileFormat
from returnn_core_training.checkpoints.manifest import Manifest
from returnn_core_training.checkpoints.store import CheckpointStore
from returnn_core_training.damage import DamagedError
from returnn_core_training.scores import Epochs, format_epochs, parse_epochs


def kept_scores(manifest: Manifest, path: str, file_format: FileFormat) -> Epochs:
    """The scores up to the checkpoint at `path`, from its `manifest` and those of the same training beside it."""
    epochs: Epochs = {}
    if manifest.scores_from > 1:
        prefix = re.sub(r"\.\d{3,}\D*$", "", os.path.realpath(path))
        for checkpoint in CheckpointStore(prefix, file_format).checkpoints():
            epochs.update(_scores_in(checkpoint, manifest.epoch))
    return epochs | parse_epochs(manifest.scores, f"The manifest of {path}")


def _scores_in(checkpoint: Checkpoint, last_epoch: int) -> Epochs:
    with suppress(DamagedError):  # Another manifest has the same scores.
        manifest = checkpoint.manifest()
        if manifest is not None and manifest.scores_from <= last_epoch:
            epochs = parse_epochs(manifest.scores, f"The manifest of {checkpoint}")
            return {epoch: data for epoch, data in epochs.items() if epoch <= last_epoch}
    return {}


class ManifestShortener:
    """Leaves each older manifest the scores since the checkpoint before it, those of pruned epochs included."""

    def __init__(self) -> None:
        self._scores_from: dict[int, int] = {}  # By epoch. Spares reading every manifest after every epoch.

    def shorten(self, older: Sequence[Checkpoint], epochs: Epochs) -> None:
        """Call it only when a newer checkpoint, which has all of `epochs`, is on the disk."""
        first = 1
        for checkpoint in older:
            if self._scores_from.get(checkpoint.epoch) != first:
                _keep_from(first, checkpoint, epochs)
                self._scores_from[checkpoint.epoch] = first
            first = checkpoint.epoch + 1


def _keep_from(first: int, checkpoint: Checkpoint, epochs: Epochs) -> None:
    with suppress(DamagedError):  # It stays as it is, for `checkpoint verify` to report.
        manifest = checkpoint.manifest()
        if manifest is not None and manifest.scores_from != first:
            share = {epoch: data for epoch, data in epochs.items() if first <= epoch <= checkpoint.epoch}
            checkpoint.replace_manifest(attrs.evolve(manifest, scores=format_epochs(share), scores_from=first))
