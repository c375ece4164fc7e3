"""What the plugin offers, and its config keys."""

from collections.abc import Callable
from typing import Any

import attrs

from returnn_core import hookimpl
from returnn_core_training.job import Job, Section, key, readers


@attrs.frozen(kw_only=True)
class NumpyKeys(Section):
    get_model: Callable[..., Any] = key(readers.callback("rng"), None, "Returns the arrays", required="a function")
    train_step: Callable[..., Any] = key(
        readers.callback("model", "batch"), None, "Returns the loss, its count and the gradients", required="a function"
    )
    momentum: float = key(readers.amount, 0.0, "The share of the last update that the next one keeps")


@attrs.frozen(kw_only=True)
class NumpyJob(Job):
    numpy: NumpyKeys


@hookimpl
def offer_engines() -> dict[str, dict[str, str]]:
    return {"numpy": {"train": "numpy_engine.engine:train", "check": "numpy_engine.engine:CHECK"}}


@hookimpl
def offer_config_keys() -> list[str]:
    return NumpyJob.known_keys()
