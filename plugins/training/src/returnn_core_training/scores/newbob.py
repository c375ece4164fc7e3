"""The controls that derive an epoch's rate from the scores before it."""

import math
from itertools import pairwise

from returnn_core.kit import examples, log
from returnn_core_training.job import NewbobKeys
from returnn_core_training.job.newbob import RateChange
from returnn_core_training.scores.score_file import EpochData


class RateControl:
    def __init__(self, keys: NewbobKeys, initial_rate: float) -> None:
        self._keys = keys
        self._kind = keys.learning_rate_control
        self._initial_rate = initial_rate
        self._announced: set[str] = set()

        self._threshold = keys.newbob_relative_error_threshold
        if self._kind == "newbob_abs":
            self._threshold = keys.newbob_error_threshold
        self._window = self._interval = 1
        if self._kind == "newbob_multi_epoch":
            self._window = keys.newbob_multi_num_epochs
            self._interval = keys.newbob_multi_update_interval or self._window

    def next_rate(self, epoch: int, earlier: list[EpochData]) -> float:
        """`earlier` has the entries before `epoch`, in order, and at least one."""
        keys = self._keys
        rate = earlier[-1].learning_rate or 0.0
        if self._kind == "constant" or self._holds(rate, epoch, earlier):
            return rate
        change = self._mean_change(earlier[-self._window - 1 :])
        if change is None:
            return rate
        if change > self._threshold:
            decayed = _apply(keys.learning_rate_decay, keys.newbob_learning_rate_decay, rate)
            return max(decayed, keys.min_learning_rate)
        if self._kind == "newbob_multi_epoch" and change >= self._grow_threshold():
            return rate
        return _apply(keys.learning_rate_growth, keys.newbob_learning_rate_growth, rate)

    def _grow_threshold(self) -> float:
        given = self._keys.newbob_relative_error_grow_threshold
        if given is None:
            return self._threshold
        return given

    def _holds(self, rate: float, epoch: int, earlier: list[EpochData]) -> bool:
        """Whether it is too early for a new rate."""
        least = self._keys.learning_rate_control_min_num_epochs_per_new_lr
        if least > 1 and [data.learning_rate for data in earlier[-least:]] != [rate] * least:
            return True
        return self._interval > 1 and epoch % self._interval != 1

    def _mean_change(self, window: list[EpochData]) -> float | None:
        changes = [self._change(old, new) for old, new in pairwise(window)]
        known = [change for change in changes if change is not None]
        if not changes or len(known) < len(changes):
            return None
        return sum(known) / len(known)

    def _change(self, old: EpochData, new: EpochData) -> float | None:
        """Negative for progress. None if the two cannot be compared."""
        if not (old.scores and new.scores):
            return None
        name = self._score_name(new)
        if name != self._score_name(old):
            return None
        before, after = old.scores[name], new.scores[name]
        if not math.isfinite(after):
            return math.inf
        if not math.isfinite(before):
            return None
        change = after - before
        if self._kind == "newbob_abs" or change == 0:
            return change
        reference = before if self._keys.newbob_relative_error_div_by_old else after
        change /= abs(reference) or abs(change)
        if self._keys.learning_rate_control_relative_error_relative_lr and self._initial_rate and new.learning_rate:
            change /= new.learning_rate / self._initial_rate
        return change

    def _score_name(self, data: EpochData) -> str:
        """The score that the rate follows. The log names each choice once."""
        names = sorted(data.scores)
        measures = self._keys.learning_rate_control_error_measure
        asked_for = [name for measure in measures for name in (measure, f"{measure}_output") if name in names]
        of_dev = [name for name in names if name.startswith("dev_")]
        chosen = (asked_for or of_dev or names)[0]
        if chosen in self._announced:
            return chosen
        self._announced.add(chosen)
        if measures and not asked_for:
            log.warning(
                "learning_rate_control_error_measure names %s, but the scores are %s. The rate follows %r.",
                examples(measures),
                examples(names, 30),
                chosen,
            )
        else:
            log.info("The learning rate follows the score %r.", chosen)
        return chosen


def _apply(preferred: RateChange | None, fallback: RateChange, rate: float) -> float:
    change = fallback if preferred is None else preferred
    if callable(change):
        return float(change(rate))
    return rate * change
