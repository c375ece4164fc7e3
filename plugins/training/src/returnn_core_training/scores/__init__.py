"""Scores, the file that keeps them, and the learning rates that follow from them."""

from returnn_core_training.scores.best import best_epochs, epochs_without_gain, require_score
from returnn_core_training.scores.history import History
from returnn_core_training.scores.meta import epoch_meta
from returnn_core_training.scores.schedule import RateSchedule, epoch_continuous
from returnn_core_training.scores.score_file import EpochData, Epochs, format_epochs, parse_epochs, read_epochs
from returnn_core_training.scores.tally import Tally

__all__ = [
    "EpochData",
    "Epochs",
    "History",
    "RateSchedule",
    "Tally",
    "best_epochs",
    "epoch_continuous",
    "epoch_meta",
    "epochs_without_gain",
    "format_epochs",
    "parse_epochs",
    "read_epochs",
    "require_score",
]
