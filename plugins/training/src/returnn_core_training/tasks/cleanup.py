"""The task `cleanup_old_models`."""

from collections.abc import Sequence

from returnn_core import Config, UserError
from returnn_core.kit import log
from returnn_core_training.checkpoints import (
    Checkpoint,
    CheckpointStore,
    FileFormat,
    needless_checkpoints,
    stored_scores,
)
from returnn_core_training.checkpoints.cleanup import list_epochs, remove_checkpoints
from returnn_core_training.job import Parser, Retention, SavingKeys, ScoreKeys
from returnn_core_training.job.overrides import unread_overrides
from returnn_core_training.process import checkpoint_lock
from returnn_core_training.scores import Epochs, read_epochs


def clean_up_after_asking(config: Config, file_format: FileFormat) -> None:
    """Lists the checkpoints that `cleanup_old_models` does not keep, and removes them if the user says yes."""
    parser = Parser(config)
    parser.require("model", "the prefix of the checkpoints")
    saving = SavingKeys.read(parser)
    scores = ScoreKeys.read(parser)
    parser.raise_faults()
    for warning in unread_overrides(config):
        log.warning("%s", warning)

    store = CheckpointStore(saving.model or "", file_format)
    with checkpoint_lock(store.prefix):
        models = store.models()
        retention = saving.cleanup_old_models or Retention()
        epochs = _read_scores(scores.learning_rate_file, models)
        needless = needless_checkpoints(models, epochs, retention, scores.best_score)
        if not needless:
            log.info("All %d checkpoints stay.", len(models))
        elif saving.dry_run:
            log.info("The checkpoints of the epochs %s would be removed.", list_epochs(needless))
        elif _confirmed(f"Remove the checkpoints of the epochs {list_epochs(needless)}? [y/N] "):
            remove_checkpoints(needless)


def _read_scores(score_file: str | None, models: Sequence[Checkpoint]) -> Epochs:
    if not models:
        return {}
    if score_file:
        return read_epochs(score_file)
    if models[-1].manifest() is None:
        raise UserError("Without scores the best checkpoints cannot be told. Set learning_rate_file.")
    return stored_scores(models[-1], None)


def _confirmed(question: str) -> bool:
    try:
        return input(question).strip().lower() in ("y", "yes")
    except EOFError:
        raise UserError(
            "Nothing was removed, as no answer came. Run this task in a terminal, or pipe 'y' to it."
        ) from None
