"""What observers implement and what they are told."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from returnn_core import Config
from returnn_core.kit import Batch
from returnn_core_training.job import Job


@attrs.frozen(kw_only=True)
class Run:
    """What an observer gets to know about a run when it starts."""

    job: Job
    model: Any
    device: str
    request_stop: Callable[[], None]  # Acts like SIGINT: a training saves after the current step and exits.
    rank: int = 0  # Each rank has observers of its own.
    num_ranks: int = 1
    describe_waiting: Callable[[], str] = str  # Which ranks wait, and for what. Any thread may call it.
    describe_memory: Callable[[], str] | None = None  # The device's memory, if the config wants it in the log.

    @property
    def config(self) -> Config:
        """The config that the job was parsed from."""
        return self.job.config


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
    """One batch that is done, with its own losses."""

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

    def epoch_scored(self, epoch: int, scores: Mapping[str, float]) -> None:
        """The epoch is trained and evaluated, but its files may be on their way. Scores have the score file's names."""

    def epoch_ended(self, epoch: int, scores: Mapping[str, float]) -> None:
        """As `epoch_scored`, with the epoch's files on the disk. Overriding it turns saves in the background off."""

    def state_dict(self) -> Any:
        """What to keep in each save: numbers, text and tensors, in dicts and lists. None for nothing."""
        return None

    def load_state_dict(self, state: Any) -> None:
        """A training resumes, after `run_started`. This may come twice, as `epoch_start` is undone."""

    def close(self) -> None:
        """The run ends, in whatever way."""
