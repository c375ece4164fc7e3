"""What observers implement and what they are told."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import attrs

from returnn_core import Config
from returnn_core.kit import Batch, get_registry


@attrs.frozen(kw_only=True)
class Run:
    config: Config
    model: Any
    device: str
    request_stop: Callable[[], None]  # Acts like SIGINT: a training saves after the current step and exits.
    rank: int = 0  # Each rank has observers of its own.
    num_ranks: int = 1
    describe_waiting: Callable[[], str] = str  # Which ranks wait, and for what. Any thread may call it.


@attrs.define(kw_only=True)
class Pass:
    """One pass over a dataset, so far. A resumed pass includes what came before the interruption."""

    dataset_name: str
    training: bool
    epoch: int
    steps: int = 0
    complete_frac: float | None = 0.0
    seconds: float = 0.0
    waiting_seconds: float = 0.0  # The part of `seconds` spent waiting for data.
    frames: dict[str, int] = attrs.field(factory=dict)  # By data key.
    padded_frames: dict[str, int] = attrs.field(factory=dict)  # The same with padding.
    scores: dict[str, float] = attrs.field(factory=dict)  # By loss name. Set when the pass ends.


@attrs.frozen(kw_only=True)
class Step:
    global_step: int
    batch: Batch
    losses: Mapping[str, float]
    learning_rate: float | None = None  # What this step used; None outside of training.


class Observer:
    """Override what you need. All calls come from the main thread, and an exception ends the run."""

    def run_started(self, run: Run) -> None:
        """The model is built and loaded."""

    def pass_started(self, current: Pass) -> None:
        """Training, evaluation or forwarding begins on a dataset."""

    def step_ended(self, current: Pass, step: Step) -> None:
        """A batch is done, and `current` counts it."""

    def pass_ended(self, current: Pass) -> None:
        """The dataset is exhausted. An interrupted pass does not get here."""

    def checkpoint_saved(self, path: str) -> None:
        """A checkpoint, or a save within an epoch, is safely on the disk."""

    def epoch_ended(self, epoch: int, scores: Mapping[str, float]) -> None:
        """The epoch is trained, saved and evaluated. The scores are named as in the score file."""

    def close(self) -> None:
        """The run ends, in whatever way."""


def open_observers(config: Config, resources: ExitStack) -> list[Observer]:
    registry, observers = get_registry(), []
    for name in registry.names("engine_observers"):
        if "torch" not in registry.find("engine_observers", name):
            continue
        if (observer := registry.load("engine_observers", name, "torch")(config)) is not None:
            resources.callback(observer.close)
            observers.append(observer)
    return observers
