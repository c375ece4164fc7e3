"""The learning rate of each epoch and of each step."""

import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from returnn_core import Config, UserError
from returnn_core.kit import examples, forward_compatible_kwargs, log
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.scores.newbob import RateControl
from returnn_core_engine_torch.scores.score_file import EpochData, Epochs


def epoch_continuous(epoch: int, complete_frac: float | None) -> float | None:
    return None if complete_frac is None else epoch - 1 + float(np.float32(complete_frac))


class Schedule:
    def __init__(self, config: Config) -> None:
        self._listed = _listed_rates(config.typed_value("learning_rates"))
        self._dynamic = settings.callback(config, "dynamic_learning_rate")
        if self._dynamic and "network" in inspect.signature(self._dynamic).parameters:
            raise UserError("dynamic_learning_rate has the parameter 'network', which only TensorFlow had. Remove it.")
        self._has_initial_rate = config.typed_value("learning_rate") is not None
        if not self._has_initial_rate and 1 not in self._listed and not self._dynamic:
            keys = ("learning_rate", "learning_rates", "dynamic_learning_rate")
            raise UserError(
                "The config gives no learning rate for epoch 1. Set learning_rate, learning_rates or "
                f"dynamic_learning_rate.{settings.near_misses(config, *keys)}"
            )
        self.initial_rate = _rate(settings.number(config, "learning_rate", 1.0), "learning_rate")
        self._control = RateControl(config)

    def add_listed(self, epochs: Epochs, path: str | None) -> None:
        """Gives each epoch of `learning_rates` an entry. The rates in the score file win."""
        first = epochs[1].learning_rate if 1 in epochs and 1 not in self._listed else None
        if first and self._has_initial_rate and not math.isclose(first, self.initial_rate):
            log.warning(
                "learning_rate = %g sets no rate, as %s has %g for epoch 1, and later rates follow from that. Give the "
                "rate of a coming epoch as learning_rates = {epoch: rate}. For a new training, delete the score file.",
                *(self.initial_rate, path or "the checkpoint", first),
            )
        overruled = []
        for epoch, rate in self._listed.items():
            data = epochs.setdefault(epoch, EpochData(rate))
            data.learning_rate = data.learning_rate or rate
            if not math.isclose(data.learning_rate, rate):
                overruled.append(epoch)
        if overruled:
            log.warning(
                "%s has other rates than learning_rates for the epochs %s, and it wins. To use the config's rates for "
                "epochs that are still to come, delete their lines there.",
                *(path or "The checkpoint", examples(overruled, 20)),
            )

    def base_rate(self, epochs: Epochs, epoch: int) -> float:
        """Chooses the rate of `epoch`, unless that is settled, and enters it."""
        data = epochs.setdefault(epoch, EpochData(None))
        if data.learning_rate is None or not (data.learning_rate or epoch in self._listed):
            earlier = [epochs[e] for e in sorted(epochs) if e < epoch and epochs[e].learning_rate is not None]
            data.learning_rate = self._control.next_rate(epoch, earlier) if earlier else self.initial_rate
        return _rate(data.learning_rate, f"The learning rate of epoch {epoch}, from the score file or the control,")

    def effective_rate(self, base_rate: float, epoch: int, step: int, complete_frac: float | None) -> float:
        if self._dynamic is None:
            return base_rate
        rate = self._dynamic(
            global_train_step=step,
            epoch=epoch,
            epoch_continuous=epoch_continuous(epoch, complete_frac),
            learning_rate=base_rate,
            **forward_compatible_kwargs(),
        )
        return _rate(rate, "The result of dynamic_learning_rate", signed=True)


def _listed_rates(rates: Any) -> dict[int, float]:
    if rates is None:
        return {}
    if isinstance(rates, str) or not isinstance(rates, Iterable):
        raise UserError(f"learning_rates is {rates!r}. Use a list from epoch 1, or a dict by epoch.")
    return {
        settings.whole_number(epoch, "An epoch of learning_rates", 0): _rate(rate, f"learning_rates for epoch {epoch}")
        for epoch, rate in (rates.items() if isinstance(rates, Mapping) else enumerate(rates, 1))
    }


def _rate(value: Any, name: str, signed: bool = False) -> float:
    """`signed` lets pass the tiny negative values that rounding leaves at the end of a decay to zero."""
    rate = float(value) if hasattr(value, "__float__") else math.nan
    if not math.isfinite(rate) or (rate < 0 and not signed):
        raise UserError(f"{name} is {value!r}. Use a finite number that is 0 or more.")
    return rate
