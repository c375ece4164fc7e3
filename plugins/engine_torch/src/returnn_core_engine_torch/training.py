"""The task `train`. `Training.run` and the four methods after it are the whole loop."""

from contextlib import ExitStack

import torch

from returnn_core import Config, UserError
from returnn_core.kit import Batch, Batching, error_context, examples, log
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.cleanup import Retention
from returnn_core_engine_torch.checkpoints.origin import Origin, is_trained, training_origin
from returnn_core_engine_torch.checkpoints.saver import Saver
from returnn_core_engine_torch.checkpoints.store import Store
from returnn_core_engine_torch.data.conditions import conditions, warn_of_changes
from returnn_core_engine_torch.data.datasets import evaluation_sets, training_set
from returnn_core_engine_torch.data.transfer import Arrays
from returnn_core_engine_torch.evaluation import Evaluator
from returnn_core_engine_torch.observers.interface import Pass, Step
from returnn_core_engine_torch.optimization.optimizer import optimizer_options
from returnn_core_engine_torch.optimization.updater import Updater
from returnn_core_engine_torch.process.lock import checkpoint_lock, output_lock
from returnn_core_engine_torch.process.stopping import Stopped
from returnn_core_engine_torch.progress import Progress
from returnn_core_engine_torch.randomness import epoch_seed, random_state, set_random_state
from returnn_core_engine_torch.runner import Runner
from returnn_core_engine_torch.scores.history import History
from returnn_core_engine_torch.scores.meta import epoch_meta
from returnn_core_engine_torch.scores.schedule import Schedule
from returnn_core_engine_torch.scores.score_file import parse_epochs
from returnn_core_engine_torch.scores.tally import Tally
from returnn_core_engine_torch.steps.losses import objective


def run_training(config: Config, resources: ExitStack) -> None:
    # Faults of the config show before any file is touched.
    settings.required_callback(config, "get_model", "epoch, step")
    settings.required_callback(config, "train_step", "model, extern_data")
    optimizer_options(config)
    Retention.from_config(config)
    schedule, history, last_epoch = Schedule(config), History(config), settings.count(config, "num_epochs", 5)
    store = Store(prefix) if (prefix := config.value("model", None)) else None

    if not config.is_true("dry_run"):
        if prefix:
            resources.enter_context(checkpoint_lock(prefix))
        if history.path:
            resources.enter_context(output_lock(history.path))
        if store is not None:
            store.recover()
    if store is not None and config.value("start_epoch", "auto") == "auto" and is_trained(store, last_epoch):
        log.info("All %d epochs are trained.", last_epoch)
        return
    origin = training_origin(config, store, last_epoch)
    saved_scores = parse_epochs(origin.manifest.scores, f"The manifest of {origin.path}") if origin.manifest else None
    history.restore(saved_scores, origin.finished_epochs)
    schedule.add_listed(history.epochs, history.path)
    training = Training(config, None if config.is_true("dry_run") else store, origin, schedule, history, resources)
    with training.runner.stop.listening():
        training.run()


class Training:
    def __init__(
        self,
        config: Config,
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
        self._dataset = training_set(config, resources)
        self._evaluation_sets = evaluation_sets(config, resources)
        self._evaluator = Evaluator(config) if self._evaluation_sets else None
        self.runner = Runner(config, {"train": self._dataset, **self._evaluation_sets}, origin, resources)
        self._updater = Updater(config, self.runner, schedule.initial_rate)
        self._saver = Saver(config, store, self.runner, self._updater, history)
        with error_context(f"The optimizer state of {origin.path}"):
            self._saved_random = self._updater.restore(origin.optimizer) if origin.optimizer else None
        origin.optimizer, origin.weights = None, origin.progress and origin.weights  # These can be large.

    def run(self) -> None:
        origin, step = self._origin, self._origin.global_step
        if self._saved_random:
            set_random_state(self._saved_random, self.runner.device)
        if origin.finished_epochs and not origin.progress:
            self._make_up_for_lost_work(origin.finished_epochs, step)
        for epoch in range(origin.finished_epochs + 1, self._last_epoch + 1):
            progress = Progress.from_state(origin.progress) if origin.progress else self._new_progress(epoch, step)
            if not progress.trained:
                self._train_epoch(progress)
            origin.progress = origin.weights = None  # The saved position holds for one epoch only.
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
            torch.manual_seed(epoch_seed(epoch, progress.first_step, self._config.int("random_seed", 42) or 0))
        data = self._dataset.epoch(epoch)
        saved_conditions, progress.conditions = progress.conditions, conditions(self._config, data, self._batching)
        warn_of_changes(saved_conditions, progress.conditions, epoch)
        self._updater.set_learning_rate(first_rate)
        runner.model.train()
        runner.call_back("epoch_start", current, progress.first_step)
        if self._origin.progress:
            self._return_to_saved_step(progress, base_rate)

        with runner.batches(current, data, self._batching, progress.cursor) as batches:
            for batch, arrays in batches:
                self._step(progress, batch, arrays)
                self._adjust_rate(progress, base_rate)
                self._save_or_stop(progress, self._saver.is_due(progress.step))

        if self._updater.pending_batches:
            log.info("The last %d batches make no whole update and are discarded.", self._updater.pending_batches)
            self._updater.discard()
        if not current.steps:
            log.warning("The training set has no sequence in epoch %d.", epoch)
        runner.pass_ended(current, progress.tally.scores())
        self._history.record(epoch, "train", current.scores, epoch_meta(progress, first_rate, runner.device))
        runner.call_back("epoch_end", current, progress.step)
        progress.trained = True

    def _step(self, progress: Progress, batch: Batch, arrays: Arrays) -> None:
        runner, updater = self.runner, self._updater
        context = runner.context("train_step", progress.epoch, progress.step, train_flag=True)
        with runner.stepping(context, progress.current, batch):
            runner.call_step(self._train_step, runner.bind(batch, arrays))
            updater.backward(objective(context.losses.values()))
            measures = updater.update() if updater.is_due(progress.epoch, progress.step, batch.complete_frac) else None
            losses = progress.tally.add(context.losses, measures)
            if self._stops_on_non_finite and (names := progress.tally.non_finite()):
                raise UserError(
                    f"The train score {examples(names)} is not finite ({losses}). Nothing of this is saved. Look for "
                    "the cause in this batch, lower the learning rate, or set stop_on_nonfinite_train_score = False."
                )
        step = Step(global_step=progress.step, batch=batch, losses=losses, learning_rate=updater.learning_rate)
        progress.step, progress.cursor = progress.step + 1, batch.end
        runner.step_ended(progress.current, step)

    def _end_epoch(self, progress: Progress) -> None:
        epoch = progress.epoch
        if saved := self._saver.gets_checkpoint(epoch, self._last_epoch):
            self._saver.save_epoch(progress)
        try:
            self._evaluate(epoch, progress.step)
            self._finish_epoch(epoch, saved)
            if epoch < self._last_epoch:
                self.runner.stop_if_asked()
        except Stopped:
            if not saved:
                self._saver.save_within_epoch(progress)
            raise

    def _evaluate(self, epoch: int, step: int) -> None:
        """Leaves the random generators as it found them, so that neither stopping nor skipping a set changes draws."""
        before = random_state(self.runner.device)
        for name in self._evaluation_sets:
            if self._evaluator and not self._history.has_scores(epoch, name):
                try:
                    self._history.record(epoch, name, self._evaluator.scores(self.runner, name, epoch, step))
                finally:
                    set_random_state(before, self.runner.device)

    def _save_or_stop(self, progress: Progress, due: bool) -> None:
        stopping = self.runner.stop.signal is not None  # Read once: a signal may come at any moment.
        if due or stopping:
            self._saver.save_within_epoch(progress)
        if stopping:
            self.runner.stop_if_asked()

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
        self.runner.model.load_state_dict(self._origin.weights or {}, strict=False)
        self._updater.restore_accumulation((self._origin.progress or {})["accumulation"])
        set_random_state(self._saved_random or {}, self.runner.device)
        self._adjust_rate(progress, base_rate)
        self._origin.progress = self._origin.weights = None
