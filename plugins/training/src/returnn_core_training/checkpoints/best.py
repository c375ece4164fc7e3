"""The checkpoint with the best `best_score`, and the link that gives it a stable name."""

import os
from collections.abc import Sequence
from contextlib import suppress

from returnn_core import UserError
from returnn_core.kit import log
from returnn_core_training.checkpoints.checkpoint import TEMPORARY, Checkpoint
from returnn_core_training.checkpoints.kept_scores import kept_scores
from returnn_core_training.checkpoints.store import CheckpointStore
from returnn_core_training.job import BestScore, ScoreKeys
from returnn_core_training.scores import Epochs, best_epochs, read_epochs, require_score

BEST = ".best"  # With neither a number nor the model's ending, so that no job manager takes it for an epoch.


def best_checkpoint(store: CheckpointStore | None, keys: ScoreKeys) -> Checkpoint | None:
    """The one that `best_score` chooses among a training's files. None without that key, or without checkpoints."""
    if store is None or keys.best_score is None:
        return None
    models = store.models()
    if not models:
        return None
    epochs = stored_scores(models[-1], keys.learning_rate_file)
    require_score(epochs, keys.best_score)
    best = best_among(models, epochs, keys.best_score)
    if best is None:
        raise UserError(
            f"No checkpoint under {store.prefix} has a finite {keys.best_score.key}, which best_score asks for. "
            "Set learning_rate_file to the training's score file, or name a checkpoint with load or load_epoch."
        )
    log.info("Epoch %d has the best %s.", best.epoch, keys.best_score.key)
    return best


def stored_scores(newest: Checkpoint, score_file: str | None) -> Epochs:
    """A training's scores: from its score file, or from its manifests if that is lost. Empty if it has neither."""
    if score_file:
        with suppress(UserError):
            return read_epochs(score_file)
    manifest = newest.manifest()
    if manifest is None:
        return {}
    return kept_scores(manifest, str(newest), newest.file_format)


def best_among(models: Sequence[Checkpoint], epochs: Epochs, best_score: BestScore) -> Checkpoint | None:
    by_epoch = {model.epoch: model for model in models}
    for epoch in best_epochs(epochs, best_score):
        if epoch in by_epoch:
            return by_epoch[epoch]
    return None


def link_best(prefix: str, best: Checkpoint) -> None:
    """Points `<prefix>.best` to the model's file. The link is relative, so the folder can be moved."""
    link = prefix + BEST
    target = os.path.basename(str(best))
    if os.path.islink(link) and os.readlink(link) == target:
        return
    try:
        with suppress(FileNotFoundError):
            os.unlink(link + TEMPORARY)
        os.symlink(target, link + TEMPORARY)
        os.replace(link + TEMPORARY, link)
    except OSError as error:  # Some file systems have no links, and nothing else depends on this one.
        log.warning("Cannot link %s to the best checkpoint, %s: %s.", link, best, error.strerror)
    else:
        log.info("The best checkpoint is now %s, also named %s.", best, link)
