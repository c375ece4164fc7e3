"""The controls that derive an epoch's rate from the scores before it."""

import math
from collections.abc import Callable
from itertools import pairwise

from returnn_core import Config, UserError
from returnn_core.kit import examples, log, suggest
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.scores.score_file import EpochData

_CONTROLS = ("constant", "newbob", "newbob_rel", "newbob_relative", "newbob_abs", "newbob_multi_epoch")


class RateControl:
    def __init__(self, config: Config) -> None:
        self._kind = config.value("learning_rate_control", "constant")
        if self._kind not in _CONTROLS:
            raise UserError(f"There is no learning_rate_control {self._kind!r}. {suggest(self._kind, _CONTROLS)}")
        threshold = "newbob_error_threshold" if self._kind == "newbob_abs" else "newbob_relative_error_threshold"
        self._threshold = settings.number(config, threshold, -0.01)
        self._grow_threshold = settings.number(config, "newbob_relative_error_grow_threshold", self._threshold)
        self._window = self._interval = 1
        if self._kind == "newbob_multi_epoch":
            self._window = settings.count(config, "newbob_multi_num_epochs", 5)
            self._interval = settings.count(config, "newbob_multi_update_interval", self._window)
        self._hold = settings.count(config, "learning_rate_control_min_num_epochs_per_new_lr", 0, least=0)
        self._floor = settings.amount(config, "min_learning_rate")
        self._decay, self._grow = _change(config, "decay", 0.5), _change(config, "growth", 1.0)
        self._divides_by_old = config.is_true("newbob_relative_error_div_by_old")
        relative = config.is_true("learning_rate_control_relative_error_relative_lr")
        self._reference_rate = settings.number(config, "learning_rate", 1.0) if relative else None
        self._measures = [str(key) for key in config.list("learning_rate_control_error_measure")]
        self._announced: set[str] = set()

    def next_rate(self, epoch: int, earlier: list[EpochData]) -> float:
        """`earlier` has the entries before `epoch`, in order, and at least one."""
        rate = earlier[-1].learning_rate or 0.0
        held = [data.learning_rate for data in earlier[-self._hold :]]
        if self._kind == "constant" or (self._hold > 1 and held != [rate] * self._hold):
            return rate
        if self._interval > 1 and epoch % self._interval != 1:
            return rate
        changes = [self._change(old, new) for old, new in pairwise(earlier[-self._window - 1 :])]
        known = [change for change in changes if change is not None]
        if not changes or len(known) < len(changes):
            return rate
        change = sum(known) / len(known)
        if change > self._threshold:
            return max(self._decay(rate), self._floor)
        return rate if self._kind == "newbob_multi_epoch" and change >= self._grow_threshold else self._grow(rate)

    def _change(self, old: EpochData, new: EpochData) -> float | None:
        """Negative for progress. None if the two cannot be compared."""
        if not (old.scores and new.scores) or (key := self._key(new)) != self._key(old):
            return None
        before, after = old.scores[key], new.scores[key]
        if not math.isfinite(after):
            return math.inf
        if not math.isfinite(before):
            return None
        if self._kind == "newbob_abs" or after == before:
            return after - before
        change = (after - before) / (abs(before if self._divides_by_old else after) or abs(after - before))
        if self._reference_rate and new.learning_rate:
            change /= new.learning_rate / self._reference_rate
        return change

    def _key(self, data: EpochData) -> str:
        keys = sorted(data.scores)
        named = [key for measure in self._measures for key in (measure, f"{measure}_output") if key in keys]
        key = (named or [key for key in keys if key.startswith("dev_")] or keys)[0]
        if key not in self._announced:
            self._announced.add(key)
            if self._measures and not named:
                log.warning(
                    "learning_rate_control_error_measure names %s, but the scores are %s. The rate follows %r.",
                    *(examples(self._measures), examples(keys, 30), key),
                )
            else:
                log.info("The learning rate follows the score %r.", key)
        return key


def _change(config: Config, direction: str, default: float) -> Callable[[float], float]:
    key = f"learning_rate_{direction}"
    key = key if config.typed_value(key) is not None else f"newbob_{key}"
    if callable(function := config.typed_value(key)):
        return lambda rate: float(function(rate))
    if not 0 <= (factor := settings.number(config, key, default)) < math.inf:
        raise UserError(f"{key} is {factor!r}. Use a positive factor, or a function of the rate.")
    return lambda rate: rate * factor
