"""The task `train`. `Training.run` and the four methods after it are the whole loop.

Every rank runs the same loop. What differs between one process and several ranks is up to the `Team`.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from returnn_core import Config, Dataset, UserError
from returnn_core.kit import Batch, Batching, Epoch, error_context, examples, log
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.cleanup import Retention
from returnn_core_engine_torch.checkpoints.origin import Origin
from returnn_core_engine_torch.checkpoints.saver import Saver
from returnn_core_engine_torch.checkpoints.store import Store
from returnn_core_engine_torch.data.conditions import conditions, warn_of_changes
from returnn_core_engine_torch.data.datasets import evaluation_sets, training_set
from returnn_core_engine_torch.data.transfer import Arrays
from returnn_core_engine_torch.distributed.joining import joined
from returnn_core_engine_torch.distributed.launch import is_leader
from returnn_core_engine_torch.distributed.rank_states import make_own, take_rank_states
from returnn_core_engine_torch.distributed.team import Filler, Team, TrainingPass
from returnn_core_engine_torch.evaluation import Evaluator
from returnn_core_engine_torch.observers.interface import Pass, Step
from returnn_core_engine_torch.optimization.optimizer import optimizer_options
from returnn_core_engine_torch.optimization.updater import Updater
from returnn_core_engine_torch.process.stopping import Stopped
from returnn_core_engine_torch.progress import Progress
from returnn_core_engine_torch.randomness import epoch_seed, random_state, set_random_state
from returnn_core_engine_torch.runner import Runner
from returnn_core_engine_torch.scores.history import History
from returnn_core_engine_torch.scores.meta import epoch_meta
from returnn_core_engine_torch.scores.schedule import Schedule
from returnn_core_engine_torch.scores.tally import Tally
from returnn_core_engine_torch.starting import take_over_files
from returnn_core_engine_torch.steps.losses import objective


def run_training(config: Config, resources: ExitStack) -> None:
    # Faults of the config show before any file is touched.
    settings.required_callback(config, "get_model", "epoch, step")
    settings.required_callback(config, "train_step", "model, extern_data")
    optimizer_options(config)
    Retention.from_config(config)
    schedule, history = Schedule(config), History(config, writes=is_leader(config))
    last_epoch = settings.count(config, "num_epochs", 5)
    store = Store(prefix) if (prefix := config.value("model", None)) else None

    with joined(config, training=True) as team:
        origin = take_over_files(config, store, history, resources) if team.is_leader else None
        rank_states = take_rank_states(origin) if origin else None
        origin, history.epochs = team.from_leader((origin, history.epochs))
        if origin is None:
            log.info("All %d epochs are trained.", last_epoch)
            return
        schedule.add_listed(history.epochs, history.path)
        dataset = training_set(config, resources, team.data_ranks)
        team.take_training_set(dataset)
        make_own(origin, rank_states, team, dataset)
        del rank_states  # These can be large.
        store = None if config.is_true("dry_run") else store
        training = Training(config, team, dataset, store, origin, schedule, history, resources)
        with team.stop.listening():
            training.run()


class Training:
    def __init__(
        self,
        config: Config,
        team: Team,
        dataset: Dataset,
        store: Store | None,
        origin: Origin,
        schedule: Schedule,
        history: History,
        resources: ExitStack,
    ) -> None:
        self._config, self._origin, self._schedule, self._history = config, origin, schedule, history
        self._last_epoch = settings.count(config, "num_epochs", 5)
        self._train_step = settings.required_callback(config, "train_step", "model, extern_data")
        self._batching = Batching.from_config(config, train=True)
        self._stops_on_non_finite = config.is_true("stop_on_nonfinite_train_score", True)
        self._team, self._dataset = team, dataset
        self._evaluation_sets = evaluation_sets(config, resources)
        self._evaluator = Evaluator(config) if self._evaluation_sets else None
        self.runner = Runner(config, {"train": self._dataset, **self._evaluation_sets}, origin, resources, team=team)
        self._updater = Updater(config, self.runner, schedule.initial_rate)
        self._saver = Saver(config, store, self.runner, self._updater, history)
        with error_context(f"The optimizer state of {origin.path}"):
            self._saved_random = self._updater.restore(origin.optimizer) if origin.optimizer else None
        origin.optimizer, origin.weights = None, origin.progress and origin.weights  # These can be large.

    def run(self) -> None:
        origin, step = self._origin, self._origin.global_step
        if self._saved_random:
            set_random_state(self._saved_random, self.runner.device)
        elif self._team.rank:  # Without seed_each_epoch, all ranks would draw the same.
            self._seed(origin.finished_epochs + 1, step)
        if origin.finished_epochs and not origin.progress:
            self._make_up_for_lost_work(origin.finished_epochs, step)
        self._load(origin.own_weights)
        for epoch in range(origin.finished_epochs + 1, self._last_epoch + 1):
            progress = Progress.from_state(origin.progress) if origin.progress else self._new_progress(epoch, step)
            if not progress.trained:
                self._train_epoch(progress)
            origin.progress = origin.weights = origin.own_weights = None  # The saved position holds for one epoch only.
            self._end_epoch(progress)
            step = progress.step
        log.info("All %d epochs are trained.", self._last_epoch)

    def _train_epoch(self, progress: Progress) -> None:
        runner, current, epoch = self.runner, progress.current, progress.epoch
        base_rate = self._schedule.base_rate(self._history.epochs, epoch)
        first_rate = self._schedule.effective_rate(base_rate, epoch, progress.first_step, 0.0)
        self._history.epochs[epoch].error.clear()
        log.info("Epoch %d begins at step %d with the learning rate %g.", epoch, progress.first_step, first_rate)
        if self._config.is_true("seed_each_epoch", True):
            self._seed(epoch, progress.first_step)
        data = self._dataset.epoch(epoch)
        saved_conditions, progress.conditions = progress.conditions, conditions(self._config, data, self._batching)
        warn_of_changes(saved_conditions, progress.conditions, epoch)
        self._updater.set_learning_rate(first_rate)
        runner.model.train()
        runner.call_back("epoch_start", current, progress.first_step)
        if self._origin.progress:
            self._return_to_saved_step(progress, base_rate)

        with runner.batches(current, data, self._batching, progress.cursor) as batches:
            for batch, arrays in self._team.training_batches(batches, self._training_pass(data, progress)):
                self._step(progress, batch, arrays)
                self._adjust_rate(progress, base_rate)

        if self._updater.pending_batches:
            log.info("The last %d batches make no whole update and are discarded.", self._updater.pending_batches)
            self._updater.discard()
        if not current.steps:
            log.warning("The training set has no sequence in epoch %d.", epoch)
        runner.pass_ended(current, self._team.total(progress.tally).scores())
        meta = epoch_meta(progress, first_rate, runner.device, self._team)
        self._history.record(epoch, "train", current.scores, meta)
        runner.call_back("epoch_end", current, progress.step)
        progress.trained = True

    def _step(self, progress: Progress, batch: Batch, arrays: Arrays) -> None:
        runner, updater = self.runner, self._updater
        context = runner.context("train_step", progress.epoch, progress.step, train_flag=True)

        def forward() -> torch.Tensor:
            runner.call_step(self._train_step, runner.bind(batch, arrays))
            return objective(context.losses.values())

        with runner.stepping(context, progress.current, batch):
            updates = self._completes_update(progress, batch)
            self._team.backward(forward, updater.backward, updates)
            measures = updater.update() if updates else None
            losses = {} if isinstance(batch, Filler) else progress.tally.add(context.losses, measures)
            if self._stops_on_non_finite and (names := progress.tally.non_finite()):
                raise UserError(
                    f"The train score {examples(names)} is not finite ({losses}). Nothing of this is saved. Look for "
                    "the cause in this batch, lower the learning rate, or set stop_on_nonfinite_train_score = False."
                )
        step = Step(global_step=progress.step, batch=batch, losses=losses, learning_rate=updater.learning_rate)
        progress.step, progress.cursor = progress.step + 1, batch.end
        progress.unshared_updates += updates
        runner.step_ended(progress.current, step)

    def _end_epoch(self, progress: Progress) -> None:
        epoch = progress.epoch
        if saved := self._saver.gets_checkpoint(epoch, self._last_epoch):
            self._saver.save_epoch(progress)
        try:
            self._evaluate(epoch, progress.step)
            self._finish_epoch(epoch, saved)
            if epoch < self._last_epoch:
                self._team.stop_if_asked()
        except Stopped:
            if not saved:
                self._saver.save_within_epoch(progress)
            raise

    def _evaluate(self, epoch: int, step: int) -> None:
        """Leaves the random generators as it found them, so that neither stopping nor skipping a set changes draws."""
        names = [name for name in self._evaluation_sets if not self._history.has_scores(epoch, name)]
        if not (self._evaluator and names):
            return
        before, step = random_state(self.runner.device), self._team.from_leader(step)
        with self._team.evaluating():
            for name in names:
                try:
                    self._history.record(epoch, name, self._evaluator.scores(self.runner, name, epoch, step))
                finally:
                    set_random_state(before, self.runner.device)

    def _training_pass(self, data: Epoch, progress: Progress) -> TrainingPass:
        return TrainingPass(
            data=data,
            progress=progress,
            transfer=self.runner.transfer,
            optimizer=self._updater.optimizer,
            completes_update=partial(self._completes_update, progress),
            steps_call_for_save=self._saver.steps_call_for_save,
            clock_calls_for_save=self._saver.clock_calls_for_save,
            save=partial(self._saver.save_within_epoch, progress),
        )

    def _completes_update(self, progress: Progress, batch: Batch) -> bool:
        return self._updater.is_due_after(progress.epoch, progress.step, batch.complete_frac)

    def _seed(self, epoch: int, step: int) -> None:
        rank = [self._team.rank] if self._team.reduce_type else []
        torch.manual_seed(epoch_seed(epoch, step, self._config.int("random_seed", 42) or 0, *rank))

    def _finish_epoch(self, epoch: int, saved: bool) -> None:
        self._saver.finish_epoch(epoch, saved)
        for observer in self.runner.observers:
            observer.epoch_ended(epoch, self._history.scores(epoch))

    def _adjust_rate(self, progress: Progress, base_rate: float) -> None:
        done = progress.current.complete_frac
        self._updater.set_learning_rate(self._schedule.effective_rate(base_rate, progress.epoch, progress.step, done))

    def _new_progress(self, epoch: int, step: int) -> Progress:
        current = Pass(dataset_name="train", training=True, epoch=epoch)
        return Progress(
            epoch=epoch, step=step, current=current, tally=Tally(self._config.is_true("calculate_exp_loss"))
        )

    def _make_up_for_lost_work(self, epoch: int, step: int) -> None:
        """The last run may have ended between saving this epoch and pruning."""
        self._evaluate(epoch, step)
        if self._origin.manifest and not self._origin.manifest.finished:
            self._finish_epoch(epoch, saved=True)

    def _return_to_saved_step(self, progress: Progress, base_rate: float) -> None:
        """`epoch_start` has run again, to set up this process. What it did to weights and draws is undone."""
        log.info("Resuming after step %d of the epoch.", progress.current.steps)
        self._load(self._origin.weights)
        self._load(self._origin.own_weights)
        self._updater.restore_accumulation((self._origin.progress or {})["accumulation"])
        if self._saved_random:
            set_random_state(self._saved_random, self.runner.device)
        self._adjust_rate(progress, base_rate)
        self._origin.progress = self._origin.weights = self._origin.own_weights = None

    def _load(self, weights: Mapping[str, Any] | None) -> None:
        if weights:
            own = self.runner.model.state_dict()
            shares = {key: self._team.own_share(value, own.get(key)) for key, value in weights.items()}
            self.runner.model.load_state_dict(shares, strict=False)
