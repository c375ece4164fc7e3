"""Keeping a training that finds nothing to resume from writing over the records of an earlier one."""

import os
from contextlib import suppress

from returnn_core import UserError
from returnn_core.kit import log
from returnn_core_training.checkpoints import CheckpointStore
from returnn_core_training.job import Job
from returnn_core_training.scores import read_epochs

_START_ANEW = "start anew over them with ++start_epoch 1"


def refuse_fresh_start(job: Job, store: CheckpointStore | None) -> None:
    """Raises a UserError if there are later checkpoints, or scores of an epoch that must have had one."""
    num_epochs = job.general.num_epochs
    if job.saving.dry_run:
        return
    newest = store and store.newest()
    if newest and newest.epoch > num_epochs:
        raise UserError(
            f"{newest} is left of an earlier training, but num_epochs is {num_epochs} and none is left up to there. "
            f"Raise num_epochs to go on, give 'model' and learning_rate_file new places, or {_START_ANEW}."
        )

    path = job.scores.learning_rate_file
    last_trained = _last_scored_epoch(path)
    if not last_trained:
        return
    if store is not None and last_trained >= min(job.saving.save_interval, num_epochs):
        raise UserError(
            f"{path} has the scores of epochs up to {last_trained}, but there is no checkpoint under {store.prefix}. "
            f"Bring the checkpoints back, give learning_rate_file a new place, or {_START_ANEW}."
        )
    # Without `model`, or killed before the first save: nothing can have been lost.
    log.warning("The epochs up to %d in %s were never saved. They are trained and scored anew.", last_trained, path)


def _last_scored_epoch(path: str | None) -> int:
    if path is not None and os.path.isfile(path):
        with suppress(UserError):  # The history reports a damaged file, and keeps it.
            return max((epoch for epoch, data in read_epochs(path).items() if data.scores), default=0)
    return 0
