"""Collecting a save from the model, the optimizer, users' code and all ranks, and seeing it onto the disk."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import attrs
import torch

from returnn_core import UserError
from returnn_core.kit import examples, log
from returnn_core_engine_torch.checkpoints.resume_entry import ENTRY, RankState, SavedRanks, write_entry
from returnn_core_engine_torch.distributed.rank_states import RankStart
from returnn_core_engine_torch.optimization.updater import Updater
from returnn_core_engine_torch.randomness import random_state
from returnn_core_engine_torch.runner import Runner
from returnn_core_engine_torch.weights.average import WeightAverage
from returnn_core_engine_torch.weights.frozen import without_frozen_weights
from returnn_core_engine_torch.weights.parts import local_part
from returnn_core_training.observers import Observer, Pass, Step
from returnn_core_training.process import Stopped
from returnn_core_training.resume import CheckpointManager, Position, Snapshot


class Saver(Observer):
    """All ranks take part in a save, and their leader writes it. It follows the steps to report on that write."""

    def __init__(
        self,
        manager: CheckpointManager,
        runner: Runner,
        updater: Updater,
        data_state: Callable[[], Mapping[str, Any] | None] = lambda: None,
    ) -> None:
        self._manager = manager
        self._runner = runner
        self._updater = updater
        self._data_state = data_state
        self._non_finite_by_design = _non_finite(runner.model)  # Such as masks of minus infinity.
        self._unknown_to_others: list[str] = []  # Saves that only the leader has announced.
        self._has_reserved_copy = False
        options = runner.job.weights.weight_average
        self.average = WeightAverage(options.decay if options else None, runner.model, updater.optimizer)

    def restore(self, start: RankStart) -> bool:
        """Takes the average and users' state. True if that state is from before the saved epoch's evaluation."""
        observers = self._runner.observers
        observers.state_dict()  # Refuses what could not be saved now, and not after an epoch.
        if start.state.is_resumed:
            self.average.restore(start.state.average, self._runner.team.local_shard)
        if start.extras is None:
            return False
        observers.warn_of_unused(start.extras.users)
        self.restore_users_state(start)
        position = start.state.position
        return bool(start.extras.users) and (position is None or position.trained)

    def restore_users_state(self, start: RankStart) -> None:
        if start.extras is not None:
            self.set_users_state(start.extras.users)

    def copy_users_state(self) -> Mapping[str, Any]:
        return copy.deepcopy(self._runner.observers.state_dict())

    def set_users_state(self, states: Mapping[str, Any]) -> None:
        self._runner.observers.load_state_dict(states)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """In the block, saves are written in the background. However it ends, it waits for them."""
        observers = self._runner.observers
        if observers.need_saved_files:
            log.debug("An observer has the method epoch_ended, so the training waits for each save.")
        else:
            self._manager.write_in_background()
        observers.members.append(self)
        try:
            yield
        except Stopped:  # Which all ranks raise together. torchrun would kill the leader once another has exited.
            self._wait()
            raise
        else:
            self._wait()
        finally:
            observers.members.remove(self)
            self._manager.close()
            self._announce()

    def save(self, position: Position, *, ends_epoch: bool) -> None:
        """A rank with unsound weights fails before it has handed in its part, so nothing is written."""
        checkpoint = self._manager.checkpoint_at(position, ends_epoch=ends_epoch)
        if checkpoint is None:
            return
        poisoned = sorted(_non_finite(self._runner.model) - self._non_finite_by_design)
        if poisoned:
            raise UserError(
                f"After step {position.step - 1} the weights {examples(poisoned)} are not finite, so {checkpoint} is "
                "not saved. Lower the learning rate, clip gradients, or set num_allowed_consec_invalid_gradient_steps."
            )
        team = self._runner.team
        self._manager.wait()
        average = self.average.state_dict()
        states = team.gather_states(self._own_state(position, ends_epoch))
        if team.is_leader:
            self._manager.save(checkpoint, self._snapshot(states, average), position)
        self._announce_on_all_ranks()

    def step_ended(self, current: Pass, step: Step) -> None:
        self._announce()
        if not self._has_reserved_copy and self._updater.optimizer.state:
            self._reserve_copy()

    def pass_ended(self, current: Pass) -> None:
        # The config's `epoch_end` comes next, and after an evaluation it may copy or read the epoch's checkpoint.
        if not current.training and self._runner.job.steps.epoch_end is not None:
            self._wait()

    def _reserve_copy(self) -> None:
        """For the bulk of a save. The optimizer has its state only after its first update."""
        tensors = []
        for param, state in self._updater.optimizer.state.items():
            if isinstance(state, Mapping):  # Some optimizers keep counters here too.
                tensors += [value.detach() for value in (param, *state.values()) if isinstance(value, torch.Tensor)]
        self._manager.reserve_copy(tensors)
        self._has_reserved_copy = True

    def _wait(self) -> None:
        self._manager.wait()
        self._announce_on_all_ranks()

    def _announce(self) -> None:
        """Only the leader has news. Raises the error of a write that has failed."""
        for path in self._manager.newly_saved():
            self._unknown_to_others.append(path)
            self._runner.observers.checkpoint_saved(path)

    def _announce_on_all_ranks(self) -> None:
        self._announce()
        paths = self._runner.team.broadcast(self._unknown_to_others)
        self._unknown_to_others = []
        if not self._runner.team.is_leader:
            for path in paths:
                self._runner.observers.checkpoint_saved(path)

    def _own_state(self, position: Position, ends_epoch: bool) -> RankState:
        extras = self._updater.extras(random_state(self._runner.device))
        return RankState(
            extras=attrs.evolve(extras, data=self._data_state(), users=self._runner.observers.state_dict()),
            step=position.step,
            position=None if ends_epoch else position,
            accumulation=None if ends_epoch else self._updater.accumulation(),
            weights=self._runner.model.state_dict(),
            optimizer=self._updater.state_dict(),
        )

    def _snapshot(self, states: Sequence[RankState], average: Mapping[str, Any]) -> Snapshot:
        team = self._runner.team
        leaders, *others = states
        ranks = SavedRanks(reduce_type=team.reduce_type, has_shards=team.has_shards, others=others)
        optimizer_file = {
            "optimizer": leaders.optimizer,
            **self._updater.description(),
            ENTRY: write_entry(leaders.extras, ranks),
        }
        weights, frozen = without_frozen_weights(self._runner.model, leaders.weights or {})
        return Snapshot(
            weights=weights,
            average=average,
            frozen=frozen,
            optimizer=optimizer_file,
            learning_rate=self._updater.learning_rate,
            accumulation=leaders.accumulation,
            model_arguments=self._runner.model_arguments,
        )


def _non_finite(model: torch.nn.Module) -> set[str]:
    """The parameters that are not finite, and the buffers that hold NaN."""
    names = set()
    for name, param in model.named_parameters():
        if _is_dense_float(param) and not _is_finite(local_part(param)):
            names.add(name)
    for name, buffer in model.named_buffers():
        if _is_dense_float(buffer) and local_part(buffer).isnan().any():
            names.add(name)
    return names


def _is_finite(tensor: torch.Tensor) -> bool:
    """A sum needs no memory, and is finite only if all values are. But it may also overflow."""
    return bool(tensor.sum().isfinite() or tensor.isfinite().all())


def _is_dense_float(tensor: torch.Tensor) -> bool:
    plain = tensor.layout == torch.strided and not torch.nn.parameter.is_lazy(tensor)
    return plain and tensor.is_floating_point() and tensor.element_size() > 1
