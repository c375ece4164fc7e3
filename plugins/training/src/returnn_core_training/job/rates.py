"""The keys that give learning rates."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import check_callback, whole_number
from returnn_core_training.job import readers
from returnn_core_training.job.section import Parser, Section, key


def checked_rate(value: Any, name: str, *, signed: bool = False) -> float:
    """`signed` lets pass the tiny negative values that rounding leaves at the end of a decay to zero."""
    rate = float(value) if hasattr(value, "__float__") else math.nan
    if not math.isfinite(rate) or (rate < 0 and not signed):
        raise UserError(f"{name} is {value!r}. Use a finite number that is 0 or more.")
    return rate


def _rate(config: Config, name: str) -> float:
    if len(config.list(name)) > 1:
        raise UserError(f"{name} is {config.list(name)!r:.80}. Use one number, or learning_rates for a list by epoch.")
    return checked_rate(readers.number(config, name), name)


def _rates_by_epoch(config: Config, name: str) -> dict[int, float]:
    given = config.typed_value(name)
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise UserError(f"{name} is {given!r}. Use a list from epoch 1, or a dict by epoch.")
    if not isinstance(given, Mapping):
        given = dict(enumerate(given, 1))
    rates = {}
    for epoch, rate in given.items():
        rates[whole_number(epoch, f"An epoch of {name}", 0)] = checked_rate(rate, f"{name} for epoch {epoch}")
    return rates


def _rate_function(config: Config, name: str) -> Callable[..., Any]:
    function = config.typed_value(name)
    if callable(function) and "network" in inspect.signature(function).parameters:
        raise UserError(f"{name} has the parameter 'network', which only TensorFlow had. Remove it.")
    return check_callback(function, name, ["global_train_step", "epoch", "epoch_continuous", "learning_rate"])


@attrs.frozen(kw_only=True)
class RateKeys(Section):
    """The learning rates that the config gives."""

    tasks = ("train",)

    learning_rate: float | None = key(_rate, None, "The first rate")
    learning_rates: Mapping[int, float] = key(_rates_by_epoch, {}, "A list from epoch 1, or a dict by epoch")
    dynamic_learning_rate: Callable[..., Any] | None = key(
        _rate_function,
        None,
        "`f(global_train_step=, epoch=, epoch_continuous=, learning_rate=, **kwargs)` turns the base rate into that "
        "of the next step. It must have no side effects.",
    )

    @property
    def initial_rate(self) -> float:
        """`learning_rate`, or else 1, which a function of the rate may then scale."""
        if self.learning_rate is None:
            return 1.0
        return self.learning_rate

    def validate(self, parser: Parser) -> None:
        names = self.declared_keys()
        has_rate = self.learning_rate is not None or 1 in self.learning_rates or self.dynamic_learning_rate
        if not has_rate and parser.faulty_keys.isdisjoint(names):
            parser.fault(
                "The config gives no learning rate for epoch 1. Set learning_rate, learning_rates or "
                f"dynamic_learning_rate.{parser.typos_of(*names)}"
            )
