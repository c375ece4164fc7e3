"""Judging epochs by `best_score`."""

import math

from returnn_core import UserError
from returnn_core.kit import suggest
from returnn_core_training.job import BestScore
from returnn_core_training.scores.score_file import Epochs


def best_epochs(epochs: Epochs, best_score: BestScore) -> list[int]:
    """The epochs that have a finite score, from best to worst. Of equal ones, the earlier is better."""
    losses = _losses(epochs, best_score)
    return sorted(losses, key=lambda epoch: (losses[epoch], epoch))


def epochs_without_gain(epochs: Epochs, best_score: BestScore, last_epoch: int) -> int:
    """How many of the epochs up to `last_epoch` have the score, and come after the best of them."""
    scored = {epoch: data for epoch, data in epochs.items() if epoch <= last_epoch and best_score.key in data.error}
    best = next(iter(best_epochs(scored, best_score)), 0)
    return sum(epoch > best for epoch in scored)


def require_score(epochs: Epochs, best_score: BestScore) -> None:
    """Raises a UserError if there are scores, but none has the name that `best_score` gives."""
    names = sorted({name for data in epochs.values() for name in data.scores})
    if names and best_score.key not in names:
        raise UserError(f"best_score names {best_score.key!r}, but no epoch has it. {suggest(best_score.key, names)}")


def _losses(epochs: Epochs, best_score: BestScore) -> dict[int, float]:
    """The finite scores, with the sign that makes lower better."""
    sign = {"min": 1, "max": -1}[best_score.mode]
    values = {epoch: data.error.get(best_score.key, math.nan) for epoch, data in epochs.items()}
    return {epoch: sign * value for epoch, value in values.items() if math.isfinite(value)}
