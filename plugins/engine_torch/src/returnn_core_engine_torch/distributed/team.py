"""All that differs between one process and several ranks. `Team` itself is the one process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeAlias, TypeVar

import attrs
import torch

from returnn_core import Config, Dataset
from returnn_core.kit import Batch, Epoch, Ranks, log
from returnn_core_engine_torch.data.transfer import Arrays, Transfer
from returnn_core_engine_torch.device import choose_device
from returnn_core_engine_torch.process.stopping import Stopped, StopRequest
from returnn_core_engine_torch.progress import Progress
from returnn_core_engine_torch.scores.tally import Tally

T = TypeVar("T")
Batches: TypeAlias = Iterator[tuple[Batch, Arrays]]


class Filler(Batch):
    """The copy of another rank's batch, for a rank that has to take part in a step. Nothing of it counts."""


class Snapshot(NamedTuple):
    """What a save consists of."""

    weights: dict[str, Any]
    optimizer: dict[str, Any]  # The content of an optimizer file.
    step: int
    progress: dict[str, Any] | None  # Only within an epoch.


@attrs.frozen(kw_only=True)
class TrainingPass:
    """What a team needs to know to lead its ranks through an epoch."""

    data: Epoch
    progress: Progress
    transfer: Transfer
    optimizer: torch.optim.Optimizer
    completes_update: Callable[[Batch], bool]  # Whether the step on this batch, if it comes next, ends in an update.
    steps_call_for_save: Callable[[int], bool]
    clock_calls_for_save: Callable[[], bool]
    save: Callable[[], None]


class Team:
    """Every rank calls these methods in the same order, as they may wait for the others."""

    rank, size = 0, 1
    reduce_type: str | None = None
    data_ranks = Ranks()  # For the training set.
    has_shards = False
    holds_whole_model = True

    def __init__(self) -> None:
        self.stop = StopRequest()

    @property
    def is_leader(self) -> bool:
        """Only the leader reads and writes checkpoints and scores."""
        return self.rank == 0

    def choose_device(self, config: Config) -> torch.device:
        return choose_device(config)

    def take_training_set(self, dataset: Dataset) -> None:
        """It has been opened with `data_ranks`."""

    def adopt(self, model: torch.nn.Module) -> None:
        """Takes the loaded model, before there is an optimizer."""

    def training_batches(self, batches: Batches, training: TrainingPass) -> Batches:
        """The batches to train on. Between two of them it saves if that is due, and stops if that is asked."""
        for item in batches:
            yield item
            due = training.steps_call_for_save(training.progress.step) or training.clock_calls_for_save()
            self._save_or_stop(training, due, self.stop.signal)

    def backward(
        self, forward: Callable[[], torch.Tensor], backward: Callable[[torch.Tensor], None], completes_update: bool
    ) -> None:
        """Runs a training step up to its gradients. `forward` returns the objective."""
        backward(forward())

    def evaluating(self) -> AbstractContextManager[None]:
        """In the block, every rank has the weights of the checkpoint."""
        return nullcontext()

    def evaluation_batches(self, batches: Batches, transfer: Transfer) -> Batches:
        """This rank's batches, until a stop is asked for."""
        for item in batches:
            self.stop_if_asked()
            yield item

    def evaluate(self, forward: Callable[[], None]) -> None:
        forward()

    def total(self, tally: Tally) -> Tally:
        """The sums of all ranks."""
        return tally

    def stop_if_asked(self) -> None:
        self._stop_for(self.stop.signal)

    def collect(self, own: Snapshot) -> Snapshot | None:
        """For the leader, what to save: whole tensors, and what the other ranks have of their own."""
        return own

    def own_share(self, whole: torch.Tensor, like: torch.Tensor | None) -> torch.Tensor:
        """What this rank keeps of a saved tensor that belongs to the parameter `like`."""
        return whole

    def common_noise(self, noise: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        """Ranks that apply the same update have to add the same noise."""
        return noise

    def from_leader(self, value: T) -> T:
        return value

    def hand_out(self, values: Sequence[T]) -> T:
        """The leader has a value for each rank."""
        return values[0]

    def from_all(self, value: T, purpose: str) -> list[T]:
        return [value]

    def describe_waiting(self) -> str:
        """Who waits for what. Any thread may ask, and it waits for nobody."""
        return ""

    def _save_or_stop(self, training: TrainingPass, due: bool, signal: int | None) -> None:
        if due or signal:
            training.save()
        self._stop_for(signal)

    def _stop_for(self, signal: int | None) -> None:
        if signal:
            stopped = Stopped(signal)
            log.warning("The run is %s.", stopped)
            raise stopped
