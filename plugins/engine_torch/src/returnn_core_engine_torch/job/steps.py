"""The keys for the steps of training and evaluation."""

from collections.abc import Callable
from typing import Any

import attrs

from returnn_core_training.job import Section, key, readers

_EPOCH_KEYWORDS = ("epoch", "step", "model", "dataset_name")


@attrs.frozen(kw_only=True)
class StepKeys(Section):
    """The user's functions in and around a pass."""

    tasks = ("train", "eval")

    train_step: Callable[..., Any] = key(
        readers.callback("model", "extern_data"),
        None,
        "Marks the losses of a batch, in training and evaluation; see [callbacks](engine.md#callbacks)",
        required="a function train_step(*, model, extern_data, **kwargs)",
    )
    epoch_start: Callable[..., Any] | None = key(
        readers.callback(*_EPOCH_KEYWORDS), None, "Called before each pass over a dataset"
    )
    epoch_end: Callable[..., Any] | None = key(readers.callback(*_EPOCH_KEYWORDS, "scores"), None, "Called after it")
    seed_each_epoch: bool = key(readers.switch, True, "False seeds only before `get_model`", if_none=False)
    stop_on_nonfinite_train_score: bool = key(
        readers.switch, True, "Fails on a NaN or infinite score, naming the batch", if_none=False
    )
