"""How ranks work together. `Team` itself is the single process, and has a subclass for each `reduce_type`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeAlias, TypeVar

import attrs
import torch

from returnn_core import Dataset
from returnn_core.kit import Batch, Epoch, Ranks
from returnn_core_engine_torch.checkpoints.resume_entry import RankState
from returnn_core_engine_torch.data.transfer import Arrays, Transfer
from returnn_core_engine_torch.device import choose_device
from returnn_core_training.process import StopRequest, stop_for
from returnn_core_training.resume import Position
from returnn_core_training.scores import Tally

T = TypeVar("T")
Batches: TypeAlias = Iterator[tuple[Batch, Arrays]]


@attrs.frozen(kw_only=True)
class TrainingPass:
    """What a team needs to know to lead its ranks through an epoch."""

    data: Epoch
    position: Position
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

    def choose_device(self, name: str | None) -> torch.device:
        """This rank's device, for the config's name of one."""
        return choose_device(name)

    def take_training_set(self, dataset: Dataset) -> None:
        """It has been opened with `data_ranks`."""

    def attach_model(self, model: torch.nn.Module) -> None:
        """Takes the loaded model, before there is an optimizer."""

    def training_batches(self, batches: Batches, training: TrainingPass) -> Batches:
        """The batches to train on. Between two of them it saves if that is due, and stops if that is asked."""
        for item in batches:
            yield item
            due = training.steps_call_for_save(training.position.step) or training.clock_calls_for_save()
            self._save_or_stop(training, due, self.stop.signal)
        self._save_or_stop(training, False, self.stop.signal)  # The signal may be why the batches have ended.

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
        self._stop_if_cut_short()

    def evaluate(self, forward: Callable[[], None]) -> None:
        forward()

    def sum_tallies(self, tally: Tally) -> Tally:
        """The sums of all ranks."""
        return tally

    def stop_if_asked(self) -> None:
        stop_for(self.stop.signal)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """For the user's code. If a stop signal makes it fail on any rank, all ranks raise `Stopped`."""
        with self.stop.excusing_errors():
            yield
        self._stop_if_cut_short()

    def gather_states(self, own: RankState) -> list[RankState]:
        """For the leader, what to save: its own state with whole tensors, then where each other rank differs.

        The other ranks get an empty list.
        """
        return [own]

    def local_shard(self, whole: torch.Tensor, like: torch.Tensor | None) -> torch.Tensor:
        """What this rank keeps of a saved tensor that belongs to the parameter `like`."""
        return whole

    def common_noise(self, noise: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        """Ranks that apply the same update have to add the same noise."""
        return noise

    def broadcast(self, value: T) -> T:
        """The leader's value."""
        return value

    def scatter(self, values: Sequence[T]) -> T:
        """This rank's among the leader's values."""
        return values[0]

    def all_gather(self, value: T, purpose: str) -> list[T]:
        """Each rank's value. If a rank has to wait long, the log says that it waits to `purpose`."""
        return [value]

    def describe_waiting(self) -> str:
        """Who waits for what. Any thread may ask, and it waits for nobody."""
        return ""

    def _stop_if_cut_short(self) -> None:
        if any(self.all_gather(self.stop.has_cut_work_short, "go on after a callback")):
            self.stop_if_asked()

    def _save_or_stop(self, training: TrainingPass, due: bool, signal: int | None) -> None:
        if due or signal:
            training.save()
        stop_for(signal)
