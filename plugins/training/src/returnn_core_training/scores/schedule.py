"""The learning rate of each epoch and of each step."""

import math

import numpy as np

from returnn_core.kit import examples, forward_compatible_kwargs, log
from returnn_core_training.job import NewbobKeys, RateKeys
from returnn_core_training.job.rates import checked_rate
from returnn_core_training.scores.newbob import RateControl
from returnn_core_training.scores.score_file import EpochData, Epochs


def epoch_continuous(epoch: int, complete_frac: float | None) -> float | None:
    """The epochs that are done, with the share of the present one, rounded as RETURNN does. None if that is unknown."""
    if complete_frac is None:
        return None
    return epoch - 1 + float(np.float32(complete_frac))


class RateSchedule:
    """Chooses a base rate for each epoch, and turns it into the rate of each step."""

    def __init__(self, rates: RateKeys, newbob: NewbobKeys) -> None:
        self._keys = rates
        self._control = RateControl(newbob, rates.initial_rate)

    def add_listed(self, epochs: Epochs, path: str | None) -> None:
        """Gives each epoch of `learning_rates` an entry. The rates that came from the score file `path` win."""
        self._warn_of_overruled_first_rate(epochs, path)
        overruled = []
        for epoch, rate in self._keys.learning_rates.items():
            data = epochs.setdefault(epoch, EpochData(rate))
            data.learning_rate = data.learning_rate or rate
            if not math.isclose(data.learning_rate, rate):
                overruled.append(epoch)
        if overruled:
            log.warning(
                "%s has other rates than learning_rates for the epochs %s, and it wins. To use the config's rates for "
                "epochs that are still to come, delete their lines there.",
                path or "The checkpoint",
                examples(overruled, 20),
            )

    def base_rate(self, epochs: Epochs, epoch: int) -> float:
        """The rate that `epochs` has for `epoch`, or else the control's choice from the epochs before it."""
        rate = epochs[epoch].learning_rate if epoch in epochs else None
        # A stored 0 means "not chosen yet", unless the config lists it.
        if rate is None or (rate == 0 and epoch not in self._keys.learning_rates):
            earlier = [epochs[e] for e in sorted(epochs) if e < epoch and epochs[e].learning_rate is not None]
            rate = self._keys.initial_rate
            if earlier:
                rate = self._control.next_rate(epoch, earlier)
        return checked_rate(rate, f"The learning rate of epoch {epoch}, from the score file or the control,")

    def effective_rate(self, base_rate: float, epoch: int, step: int, complete_frac: float | None) -> float:
        """The rate of the global step `step`, after `dynamic_learning_rate`."""
        if self._keys.dynamic_learning_rate is None:
            return base_rate
        rate = self._keys.dynamic_learning_rate(
            global_train_step=step,
            epoch=epoch,
            epoch_continuous=epoch_continuous(epoch, complete_frac),
            learning_rate=base_rate,
            **forward_compatible_kwargs(),
        )
        return checked_rate(rate, "The result of dynamic_learning_rate", signed=True)

    def _warn_of_overruled_first_rate(self, epochs: Epochs, path: str | None) -> None:
        given = self._keys.learning_rate
        if given is None or 1 not in epochs or 1 in self._keys.learning_rates:
            return
        stored = epochs[1].learning_rate
        if stored and not math.isclose(stored, given):
            log.warning(
                "learning_rate = %g sets no rate, as %s has %g for epoch 1, and later rates follow from that. Give the "
                "rate of a coming epoch as learning_rates = {epoch: rate}. For a new training, delete the score file.",
                given,
                path or "the checkpoint",
                stored,
            )
