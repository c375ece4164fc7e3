"""The keys of the controls that derive an epoch's rate from the scores before it."""

import math
from collections.abc import Callable
from typing import TypeAlias

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import whole_number
from returnn_core_training.job import readers
from returnn_core_training.job.section import Parser, Section, key

RateChange: TypeAlias = float | Callable[[float], float]

_CONTROLS = ("constant", "newbob", "newbob_rel", "newbob_relative", "newbob_abs", "newbob_multi_epoch")


def _rate_change(config: Config, name: str) -> RateChange:
    given: RateChange = config.typed_value(name)
    if callable(given):
        return given
    factor = readers.number(config, name)
    if not 0 <= factor < math.inf:
        raise UserError(f"{name} is {factor!r}. Use a positive factor, or a function of the rate.")
    return factor


def _score_names(config: Config, name: str) -> tuple[str, ...]:
    return tuple(map(str, config.list(name)))


@attrs.frozen(kw_only=True)
class NewbobKeys(Section):
    """How the rate follows the scores."""

    tasks = ("train",)

    learning_rate_control: str = key(readers.choice(*_CONTROLS), "constant", "One of the controls above")
    learning_rate_control_error_measure: tuple[str, ...] = key(
        _score_names,
        (),
        "A score's name, or a list to try. The log names the choice.",
        default_doc="the first `dev_` score",
    )
    learning_rate_control_min_num_epochs_per_new_lr: int = key(
        readers.count(0), 0, "Holds each rate for so many epochs"
    )
    learning_rate_control_relative_error_relative_lr: bool = key(
        readers.switch, False, "Divides r by the newer epoch's rate over `learning_rate`"
    )
    newbob_learning_rate_decay: RateChange = key(_rate_change, 0.5, "A factor, or a function of the rate")
    newbob_learning_rate_growth: RateChange = key(_rate_change, 1.0, "Likewise")
    learning_rate_decay: RateChange | None = key(_rate_change, None, "Wins over `newbob_learning_rate_decay`")
    learning_rate_growth: RateChange | None = key(_rate_change, None, "Wins over `newbob_learning_rate_growth`")
    min_learning_rate: float = key(readers.amount, 0, "The floor of a decay")
    newbob_error_threshold: float = key(readers.number, -0.01, "The threshold of `newbob_abs`")
    newbob_relative_error_threshold: float = key(readers.number, -0.01, "The threshold of the other controls")
    newbob_relative_error_grow_threshold: float | None = key(
        readers.number, None, "`newbob_multi_epoch` grows the rate only below this", default_doc="the threshold"
    )
    newbob_relative_error_div_by_old: bool = key(readers.switch, False, "r is divided by the old score")
    newbob_multi_num_epochs: int = key(readers.count(), 5, "The number of pairs that `newbob_multi_epoch` averages")
    newbob_multi_update_interval: int | None = key(
        readers.count(), None, "The epochs between its decisions", default_doc="`newbob_multi_num_epochs`"
    )

    def validate(self, parser: Parser) -> None:
        # Configs for other controls often have a 0 here.
        if self.learning_rate_control != "newbob_multi_epoch":
            return
        whole_number(self.newbob_multi_num_epochs, "newbob_multi_num_epochs", 1)
        if self.newbob_multi_update_interval is not None:
            whole_number(self.newbob_multi_update_interval, "newbob_multi_update_interval", 1)
