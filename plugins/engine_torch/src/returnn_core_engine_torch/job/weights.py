"""The keys for which weights a training evaluates and saves."""

import numbers

import attrs

from returnn_core import Config, UserError
from returnn_core_training.job import Section, key, readers


@attrs.frozen
class AverageOptions:
    decay: float = 0.999

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.decay, numbers.Real) or not 0 < self.decay < 1:
            raise UserError(f"The decay of weight_average is {self.decay!r:.80}. Use a number between 0 and 1.")


def _average_options(config: Config, name: str) -> AverageOptions | None:
    if config.typed_value(name) is False:
        return None
    if config.typed_value(name) is True:
        return AverageOptions()
    return readers.options(config, name, AverageOptions, '{"decay": 0.999}')


@attrs.frozen(kw_only=True)
class WeightKeys(Section):
    """Which weights are evaluated and saved."""

    weight_average: AverageOptions | None = key(
        _average_options,
        None,
        f'True, or `{{"decay": {AverageOptions().decay}}}`: evaluates and saves a '
        "[moving average](steering.md#a-moving-average-of-the-weights) of the weights",
    )
    save_frozen_weights: bool = key(
        readers.switch,
        True,
        "False [leaves out](steering.md#saves-without-frozen-weights) the base model's frozen weights",
        tasks=["train"],
    )
