"""What all teams of several ranks have in common."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import attrs
import torch

from returnn_core import Dataset, UserError
from returnn_core.kit import Batch, Ranks, examples, log
from returnn_core_engine_torch.checkpoints.resume_entry import RankState
from returnn_core_engine_torch.data.transfer import Transfer
from returnn_core_engine_torch.distributed.connecting import connect
from returnn_core_engine_torch.distributed.devices import device_of_rank, refuse_shared_gpu
from returnn_core_engine_torch.distributed.group import Group
from returnn_core_engine_torch.distributed.launch import Launch
from returnn_core_engine_torch.distributed.team import Batches, Team, TrainingPass
from returnn_core_engine_torch.job.distributed import RankOptions
from returnn_core_training.process import Stopped, StopRequest, stop_for
from returnn_core_training.scores import Tally

T = TypeVar("T")

_ECHO_SECONDS = 5.0  # A scheduler signals every process of a job, and torchrun then passes the signal on once more.


class SeveralRanks(Team):
    _model: torch.nn.Module

    def __init__(self, device_name: str | None, options: RankOptions, launch: Launch) -> None:
        self.stop = StopRequest(_ECHO_SECONDS)
        self.rank = launch.rank
        self.size = launch.size
        self.reduce_type = options.reduce_type
        self.data_ranks = Ranks(self.rank, self.size, seed_by_rank=options.dataset_distribution != "shard")
        self._options = options
        self._device = device_of_rank(device_name, launch)
        timeout = timedelta(seconds=options.timeout_sec)
        connect(launch, self._device, options.backend, timeout)
        self._group = Group(timeout, on_cpu=options.sync_on_cpu)
        self._meetings = 0  # Of those that a rank can call the others to.

    @contextmanager
    def watched(self) -> Iterator[None]:
        try:
            refuse_shared_gpu(self._device, self._group)
            yield
        except Stopped:  # Which all ranks raise together.
            self._group.close()
            raise
        except BaseException as error:
            self._group.watch.fail(error)
            raise
        self._group.close()

    def choose_device(self, name: str | None) -> torch.device:
        return self._device

    def take_training_set(self, dataset: Dataset) -> None:
        self.has_shards = not self.data_ranks.seed_by_rank or dataset.divides_by_rank
        shards = self.all_gather((dataset.options.shard_index, dataset.options.num_shards), "open the training set")
        if not self.data_ranks.seed_by_rank and not dataset.divides_by_rank and len(set(shards)) < self.size:
            raise UserError(
                "With the dataset_distribution 'shard', the training set has to take its shard from the engine. "
                "Remove _num_shards and _shard_index from its dict."
            )

    def attach_model(self, model: torch.nn.Module) -> None:
        self._model = model
        entries = model.state_dict(keep_vars=True)
        lazy = [name for name, value in entries.items() if torch.nn.parameter.is_lazy(value)]
        if lazy:
            raise UserError(
                f"The model's entries {examples(lazy)} have no shape yet, so the ranks cannot share them. "
                "Call the model once in get_model, or give the lazy modules their sizes."
            )
        own = {name: tuple(value.shape) for name, value in entries.items() if isinstance(value, torch.Tensor)}
        leaders = self.broadcast(own)
        differing = sorted({name for name, _ in own.items() ^ leaders.items()})
        if differing:
            raise UserError(f"The model differs from rank 0's in {examples(differing)}. Build the same on all ranks.")
        # NumPy's and Python's generators differ between the ranks, and get_model may have drawn from them.
        self._group.broadcast_tensors(0, [*model.parameters(), *self._buffers().values()], "share the initial weights")

    def evaluation_batches(self, batches: Batches, transfer: Transfer) -> Batches:
        for item in batches:
            if self.stop.signal:
                self._group.watch.call_for(self._meetings + 1)
            if self.stop.signal or self._is_called():
                break
            yield item
        self._meetings += 1
        self.stop_if_asked()

    def sum_tallies(self, tally: Tally) -> Tally:
        return Tally.joined(self.all_gather(tally, "add up the scores"))

    def stop_if_asked(self) -> None:
        rows = self._group.all_gather_numbers([self.stop.signal or 0], "agree whether to go on")
        stop_for(int(max(signal for (signal,) in rows)))

    def gather_states(self, own: RankState) -> list[RankState]:
        purpose = "bring together what is saved"
        if self.is_leader:
            return [own, *(self._group.receive(rank, purpose) for rank in range(1, self.size))]
        self._group.send(map_state(lambda tensor: tensor.detach().cpu(), self._unshared(own)), 0, purpose)
        return []

    def broadcast(self, value: T) -> T:
        return self._group.broadcast(0, value, "hear from rank 0, which reads and writes the files")

    def scatter(self, values: Sequence[T]) -> T:
        purpose = "hand out the saved states"
        if not self.is_leader:
            return self._group.receive(0, purpose)  # type: ignore[no-any-return]
        for rank in range(1, self.size):
            self._group.send(values[rank], rank, purpose)
        return values[0]

    def all_gather(self, value: T, purpose: str) -> list[T]:
        return self._group.all_gather(value, purpose)

    def describe_waiting(self) -> str:
        return self._group.watch.describe()

    def _unshared(self, own: RankState) -> RankState:
        """What the leader's part of a save does not tell about this rank."""
        raise NotImplementedError

    def _is_called(self) -> bool:
        return self._group.watch.latest_call > self._meetings

    def _buffers(self) -> dict[str, torch.Tensor]:
        """Those that are saved. The others are taken for caches, whose sizes may differ between ranks."""
        saved = self._model.state_dict(keep_vars=True).keys()
        return {name: b for name, b in self._model.named_buffers() if name in saved and b.layout == torch.strided}

    def _waits_for_all(self, training: TrainingPass) -> bool:
        """With shards an epoch ends when the last rank is done, and else with the first."""
        divided = self.has_shards or training.data.dataset.divides_by_rank  # A dataset may change with the epoch.
        return any(self.all_gather(divided, "begin the epoch"))

    def _say_what_is_left(self, training: TrainingPass, exhausted: int) -> None:
        size = training.data.size
        done = training.position.cursor.position
        left = f"all after its first {done}" if size is None else f"the last {size - done} of its {size}"
        log.info(
            "The epoch ends as rank %d has no more data. Rank %d leaves out %s sequences.", exhausted, self.rank, left
        )


def epoch_is_over(has_batch: Sequence[float], waits_for_all: bool) -> bool:
    if waits_for_all:
        return not any(has_batch)
    return not all(has_batch)


def share_done(batch: Batch | None) -> float:
    """How much of its epoch a rank has done with this batch, as a number that can be sent. NaN if that is unknown."""
    if batch is None:
        return 1.0
    if batch.complete_frac is None:
        return math.nan
    return batch.complete_frac


def map_state(function: Callable[[torch.Tensor], Any], state: RankState) -> RankState:
    """Applies `function` to the tensors of the model and the optimizer."""
    return attrs.evolve(
        state,
        weights=_map_tensors(function, state.weights),
        optimizer=_map_tensors(function, state.optimizer),
        accumulation=_map_tensors(function, state.accumulation),
    )


def _map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        mapped = copy.copy(value)  # A state dict has attributes too.
        mapped.update((key, _map_tensors(function, item)) for key, item in value.items())
        return mapped
    if type(value) in (list, tuple):
        return type(value)(_map_tensors(function, item) for item in value)
    return value
