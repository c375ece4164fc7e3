"""The task `train`: `run_training` sets it up, `Training.restore` and `reopen_epoch` resume, and `Training.run` loops.

Every rank runs the same loop, and leaves to its `Team` how it works with the others.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import attrs
import torch

from returnn_core import Result, UserError
from returnn_core.kit import Batch, Epoch, error_context, examples, log
from returnn_core_engine_torch.checkpoints.file_format import TORCH_FILES
from returnn_core_engine_torch.data.transfer import Arrays
from returnn_core_engine_torch.distributed.joining import join_team
from returnn_core_engine_torch.distributed.rank_states import RankStart, scatter_start
from returnn_core_engine_torch.distributed.team import Team, TrainingPass
from returnn_core_engine_torch.evaluation import evaluate
from returnn_core_engine_torch.job import TorchJob
from returnn_core_engine_torch.meta import describe_epoch
from returnn_core_engine_torch.optimization.updater import Updater
from returnn_core_engine_torch.randomness import epoch_seed, set_random_state
from returnn_core_engine_torch.runner import Runner
from returnn_core_engine_torch.saver import Saver
from returnn_core_engine_torch.steps.counting import count_losses
from returnn_core_engine_torch.steps.losses import objective
from returnn_core_engine_torch.weights.backup import Backup
from returnn_core_training.data import (
    Filler,
    conditions,
    open_evaluation_sets,
    open_training_set,
    training_set_of,
    warn_of_changes,
    warn_of_other_data,
)
from returnn_core_training.data_state import ShardedData
from returnn_core_training.observers import Observers, Step
from returnn_core_training.process import Stopped, seed_generators
from returnn_core_training.resume import CheckpointManager, Position, StartState
from returnn_core_training.scores import RateSchedule

_CHANGED_MODEL = "evaluation_changed_model"  # Among an epoch's `:meta:` entries in the score file.


def run_training(job: TorchJob, resources: ExitStack) -> Result:
    with join_team(job) as team:
        seed_generators(job.general.random_seed, team.rank)
        manager = CheckpointManager(job, TORCH_FILES, writes=team.is_leader)
        history = manager.history
        found = manager.take_over(resources) if team.is_leader else None
        has_work, history.epochs = team.broadcast((found is not None, history.epochs))
        if not has_work:
            log.info("%s", manager.describe_end())
            return Result(model=_trained_model(job, manager, team, resources), scores=history.all_scores())
        schedule = RateSchedule(job.rates, job.newbob)
        schedule.add_listed(history.epochs, history.path)

        dataset = open_training_set(job.data, resources, team.data_ranks)
        team.take_training_set(dataset)
        start = scatter_start(found, team, dataset)
        datasets = {"train": dataset, **open_evaluation_sets(job.data, resources)}
        runner = Runner(job, datasets, start.state, resources, team=team)
        data = ShardedData(dataset, team.data_ranks, partial(training_set_of, job.data))
        training = Training(runner, resources.enter_context(closing(data)), manager, schedule)

        with team.stop.listening(), training.saver.writing():
            training.restore(start)
            interrupted = training.reopen_epoch(start)
            del found, start  # They hold a second copy of the weights and the optimizer's state.
            training.run(interrupted)
        log.info("%s", manager.describe_end())
    return Result(model=runner.users_model, scores=history.all_scores())


def _trained_model(job: TorchJob, manager: CheckpointManager, team: Team, resources: ExitStack) -> Any:
    """The last model of a training whose optimizer files have been tidied away. Its data may be gone too."""
    if not job.config.is_run_from_python:  # Nobody would get it.
        return None
    start = manager.read_last_model() if team.is_leader else StartState()
    return Runner(job, {}, team.broadcast(start), resources, team=team, observers=Observers()).users_model


@attrs.frozen
class OpenEpoch:
    """An epoch that has begun: its rate is chosen, and the config's `epoch_start` has run."""

    data: Epoch
    base_rate: float
    first_rate: float


class Training:
    def __init__(self, runner: Runner, data: ShardedData, manager: CheckpointManager, schedule: RateSchedule) -> None:
        self._job = job = runner.job
        self._runner = runner
        self._team = runner.team
        self._data = data
        self._manager = manager
        self._history = manager.history
        self._schedule = schedule
        scaler = runner.precision.new_scaler()
        self._updater = Updater(job.updates, runner.model, runner.team, scaler, job.rates.initial_rate)
        self.saver = Saver(manager, runner, self._updater, data.state)
        self._position = Position.at_beginning(job, epoch=1, step=0)
        self._epoch_to_rescore: int | None = None

    # Resuming. The runner has loaded the leader's weights already.

    def restore(self, start: RankStart) -> None:
        """Takes the optimizer, the generators and the position from the save, and finishes the saved epoch."""
        state = start.state
        if state.optimizer:
            with error_context(f"The optimizer state of {state.path}"):
                self._updater.restore(state.optimizer, start.extras, state.weights)
        if start.extras and start.extras.random:
            set_random_state(start.extras.random, self._runner.device)
        elif not self._team.is_leader:  # Without seed_each_epoch, all ranks would draw the same.
            self._seed(state.finished_epochs + 1, state.global_step)
        if start.data_states:
            self._data.restore(start.data_states)
        has_users_state = any(self._team.all_gather(self.saver.restore(start), "restore the saved state"))

        if state.position is not None:
            self._position = copy.deepcopy(state.position)
            last_trained = self._position.epoch if self._position.trained else None
        else:
            self._position = Position.at_beginning(self._job, state.finished_epochs + 1, state.global_step)
            last_trained = state.finished_epochs
        # A save is from before its epoch's evaluation. What that does to the model or to users' state is done again.
        if last_trained and (has_users_state or self._evaluation_changed_model(last_trained)):
            self._epoch_to_rescore = last_trained
        if state.position is None and state.finished_epochs:
            # The last run may have ended between saving its epoch and pruning.
            self._evaluate(state.finished_epochs, state.global_step, self._back_up(*self._evaluation_callbacks()))
            if state.lacks_epoch_end or has_users_state:
                self._finish_epoch(state.finished_epochs, saved=True)
        self._load(start.own_weights)

    def reopen_epoch(self, start: RankStart) -> OpenEpoch | None:
        """Returns to the step of a save within an epoch. None if the save is not among an epoch's steps."""
        if not self._position.has_begun or self._position.trained:
            return None
        # `epoch_start` runs again, to set up this process. What it does to weights and draws is then undone.
        epoch = self._open_epoch()
        log.info("Resuming after step %d of the epoch.", self._position.current.steps)
        self._load(start.state.weights)
        self._load(start.own_weights)
        self._updater.restore_accumulation(start.state.accumulation)
        self.saver.restore_users_state(start)
        if start.extras and start.extras.random:
            set_random_state(start.extras.random, self._runner.device)
        self._adjust_rate(epoch)
        return epoch

    # The loop.

    def run(self, interrupted: OpenEpoch | None) -> None:
        if interrupted is not None:
            self._train(interrupted)
        while self._manager.goes_on_to(self._position.epoch):
            if not self._position.trained:
                with self._undone_if_stopped(self._job.steps.epoch_start):
                    epoch = self._open_epoch()
                self._train(epoch)
            self._end_epoch()
            self._position = Position.at_beginning(self._job, self._position.epoch + 1, self._position.step)

    def _open_epoch(self) -> OpenEpoch:
        position = self._position
        number, first_step = position.epoch, position.first_step
        base_rate = self._schedule.base_rate(self._history.epochs, number)
        first_rate = self._schedule.effective_rate(base_rate, number, first_step, 0.0)
        self._history.begin_epoch(number, base_rate)
        log.info("Epoch %d begins at step %d with the learning rate %g.", number, first_step, first_rate)
        if self._job.steps.seed_each_epoch:
            self._seed(number, first_step)

        with self._team.interruptible():
            data = self._data.epoch(number)
        position.cursor = self._data.cursor
        present = conditions(self._job, data)
        warn_of_changes(position.conditions, present, number)
        warn_of_other_data(self._data.changes, data, self._data.seqs_done)
        position.conditions = present

        self._updater.set_learning_rate(first_rate)
        self._runner.model.train()
        with self._team.interruptible():
            self._runner.call_back(self._job.steps.epoch_start, position.current, first_step)
        position.has_begun = True
        return OpenEpoch(data, base_rate, first_rate)

    def _train(self, epoch: OpenEpoch) -> None:
        runner, team, position = self._runner, self._team, self._position
        current = position.current
        with runner.batches(current, epoch.data, self._job.batches.training, position.cursor) as batches:
            # Between two batches, the team saves if that is due, and stops if that is asked.
            for batch, arrays in team.training_batches(team.stop.until_cut_short(batches), self._training_pass(epoch)):
                self._step(batch, arrays)
                self._adjust_rate(epoch)
        self._warn_of_idle_epoch()
        self._updater.end_epoch()

        with self._undone_if_stopped(self._job.steps.epoch_end):
            runner.observers.pass_ended(current, team.sum_tallies(position.tally).scores())
            meta = describe_epoch(position, epoch.first_rate, runner.device, team)
            self._history.record(position.epoch, "train", current.scores, meta)
            with team.interruptible():
                runner.call_back(self._job.steps.epoch_end, current, position.step)
        position.trained = True

    def _step(self, batch: Batch, arrays: Arrays) -> None:
        runner, updater, position = self._runner, self._updater, self._position
        context = runner.context("train_step", position.epoch, position.step, train_flag=True)
        context.is_filler = isinstance(batch, Filler)

        def forward() -> torch.Tensor:
            runner.call_step(self._job.steps.train_step, runner.bind(position.current, batch, arrays))
            return objective(context.losses.values())

        with runner.stepping(context, position.current, batch):
            updates = self._completes_update(batch)
            self._team.backward(forward, updater.backward, updates)
            measures = updater.update() if updates else {}
            losses = {}
            if not context.is_filler:
                losses = count_losses(position.tally, context.losses, measures)
            self._refuse_non_finite(losses)

        step = Step(global_step=position.step, batch=batch, losses=losses, learning_rate=updater.learning_rate)
        position.step += 1
        position.cursor = batch.end
        if not context.is_filler:
            self._data.mark(batch)
        position.unshared_updates += updates
        runner.observers.step_ended(position.current, step)

    def _end_epoch(self) -> None:
        position = self._position
        saved = self._manager.gets_checkpoint(position.epoch)
        if saved:
            self.saver.save(position, ends_epoch=True)
        with self._undone_if_stopped(*self._evaluation_callbacks(), saves=not saved) as backup:
            self._evaluate(position.epoch, position.step, backup)
            self._finish_epoch(position.epoch, saved=saved)
            if self._manager.goes_on_to(position.epoch + 1):
                self._team.stop_if_asked()

    def _evaluate(self, epoch: int, step: int, before: Backup) -> None:
        """Leaves the random generators as it found them, so that neither stopping nor skipping a set changes draws."""
        step = self._team.broadcast(step)
        for named in self._job.data.evaluation_sets:
            if self._history.has_scores(epoch, named.name) and epoch != self._epoch_to_rescore:
                continue
            with self.saver.average.swapped_in(), self._team.evaluating():
                scores = evaluate(self._runner, named.name, epoch, step)
            before.restore_generators()
            meta = {}
            if any(self._team.all_gather(before.model_has_changed(), "end the evaluation")):
                meta[_CHANGED_MODEL] = True
            self._history.record(epoch, named.name, scores, meta)

    def _finish_epoch(self, epoch: int, *, saved: bool) -> None:
        self._manager.finish_epoch(epoch, saved=saved)
        self._runner.observers.epoch_ended(epoch, self._history.scores(epoch))

    # Helpers.

    @contextmanager
    def _undone_if_stopped(self, *callbacks: object, saves: bool = True) -> Iterator[Backup]:
        """A stop may leave callbacks half done, such as with weights swapped. It saves the state before the block."""
        backup = self._back_up(*callbacks)
        users_state = self.saver.copy_users_state()
        try:
            yield backup
        except Stopped:
            if saves:
                backup.restore()
                self.saver.set_users_state(users_state)
                self.saver.save(self._position, ends_epoch=False)
            raise

    def _back_up(self, *callbacks: object) -> Backup:
        """The parameters are copied only if one of the `callbacks` that are about to run exists."""
        return Backup(self._runner.model, self._runner.device, with_parameters=any(callbacks) and self._manager.saves)

    def _evaluation_callbacks(self) -> tuple[object, ...]:
        if not self._job.data.evaluation_sets:
            return ()
        return self._job.steps.epoch_start, self._job.steps.epoch_end

    def _evaluation_changed_model(self, epoch: int) -> bool:
        entry = self._history.epochs.get(epoch)
        return entry is not None and any(key.endswith(_CHANGED_MODEL) for key in entry.error)

    def _warn_of_idle_epoch(self) -> None:
        epoch, steps = self._position.epoch, self._position.current.steps
        if not steps:
            log.warning("The training set has no sequence in epoch %d.", epoch)
        elif self._updater.pending_batches == steps:
            log.warning(
                "Epoch %d has made no update, as its %d batches are fewer than accum_grad_multiple_step. "
                "Lower that, or batch_size.",
                epoch,
                steps,
            )

    def _training_pass(self, epoch: OpenEpoch) -> TrainingPass:
        return TrainingPass(
            data=epoch.data,
            position=self._position,
            transfer=self._runner.transfer,
            optimizer=self._updater.optimizer,
            completes_update=self._completes_update,
            steps_call_for_save=self._manager.steps_call_for_save,
            clock_calls_for_save=self._manager.clock_calls_for_save,
            save=partial(self.saver.save, self._position, ends_epoch=False),
        )

    def _completes_update(self, batch: Batch) -> bool:
        return self._updater.is_due_after(self._position.epoch, self._position.step, batch.complete_frac)

    def _refuse_non_finite(self, losses: Mapping[str, float]) -> None:
        names = self._position.tally.non_finite()
        if names and self._job.steps.stop_on_nonfinite_train_score:
            raise UserError(
                f"The train score {examples(names)} is not finite ({losses}). Nothing of this is saved. Look for "
                "the cause in this batch, lower the learning rate, or set stop_on_nonfinite_train_score = False."
            )

    def _adjust_rate(self, epoch: OpenEpoch) -> None:
        position = self._position
        done = position.current.complete_frac
        rate = self._schedule.effective_rate(epoch.base_rate, position.epoch, position.step, done)
        self._updater.set_learning_rate(rate)

    def _seed(self, epoch: int, step: int) -> None:
        rank = [self._team.rank] if self._team.reduce_type else []
        torch.manual_seed(epoch_seed(epoch, step, self._job.general.random_seed, *rank))

    def _load(self, weights: Mapping[str, Any] | None) -> None:
        if weights:
            own = self._runner.model.state_dict()
            shards = {key: self._team.local_shard(value, own.get(key)) for key, value in weights.items()}
            self._runner.model.load_state_dict(shards, strict=False)
