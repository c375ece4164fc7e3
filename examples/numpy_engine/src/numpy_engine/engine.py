"""The tasks "train" and "check"."""

import copy
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from numpy_engine.plugin import NumpyJob
from returnn_core import Config, Result
from returnn_core.kit import Batch, Batching, Cursor, forward_compatible_kwargs, iter_batches
from returnn_core_training.check import CheckTask, Examination, ModelReport
from returnn_core_training.checkpoints import FileFormat
from returnn_core_training.data import declare, open_evaluation_sets, open_training_set
from returnn_core_training.observers import Pass, Run, Step, open_observers
from returnn_core_training.process import StopRequest, stop_for
from returnn_core_training.resume import CheckpointManager, Position, Snapshot, StartState
from returnn_core_training.scores import RateSchedule, Tally
from returnn_core_training.tasks import run_training_task


class JsonFormat(FileFormat):
    model_ending = ".model.json"
    optimizer_ending = ".opt.json"

    def write(self, content: Mapping[str, Any], file: Any) -> None:
        file.write(json.dumps(content, default=lambda array: array.tolist()).encode())

    def read(self, path: str) -> Any:
        return json.loads(Path(path).read_bytes())


def build_model(job: NumpyJob, start: StartState) -> dict[str, Any]:
    weights = job.numpy.get_model(rng=np.random.default_rng(job.general.random_seed), **forward_compatible_kwargs())
    return {name: np.array(values, np.float64) for name, values in (start.weights or weights).items()}


class Training:
    def __init__(self, job: NumpyJob, manager: CheckpointManager, start: StartState, resources: ExitStack) -> None:
        self.job = job
        self.manager = manager
        self.schedule = RateSchedule(job.rates, job.newbob)
        self.schedule.add_listed(manager.history.epochs, manager.history.path)
        self.datasets = {"train": open_training_set(job.data, resources), **open_evaluation_sets(job.data, resources)}
        self.model = build_model(job, start)
        saved = start.optimizer["velocity"] if start.optimizer else dict.fromkeys(self.model, 0.0)
        self.velocity = {name: np.array(values) for name, values in saved.items()}
        self.rate = job.rates.initial_rate
        self.stop = StopRequest()
        self.observers = open_observers(job, "numpy", resources)
        self.observers.run_started(Run(job=job, model=self.model, device="cpu", request_stop=self.stop.request))

    def run(self, start: StartState) -> None:
        users_state = (start.optimizer or {}).get("users_state", {})
        self.observers.load_state_dict(users_state)
        if start.lacks_epoch_end or (users_state and start.position is None):  # It was saved before the evaluation.
            self.end_epoch(start.finished_epochs, start.global_step)
        first = Position.at_beginning(self.job, start.finished_epochs + 1, start.global_step)
        position = copy.deepcopy(start.position) or first
        while self.manager.goes_on_to(position.epoch):
            self.train_epoch(position)
            if self.manager.gets_checkpoint(position.epoch):
                self.save(position, ends_epoch=True)
            self.end_epoch(position.epoch, position.step)
            position = Position.at_beginning(self.job, position.epoch + 1, position.step)

    def train_epoch(self, position: Position) -> None:
        history, current = self.manager.history, position.current
        base_rate = self.schedule.base_rate(history.epochs, position.epoch)
        history.begin_epoch(position.epoch, base_rate)
        for batch in self.batches(current, self.job.batches.training, position.cursor):
            self.rate = self.schedule.effective_rate(base_rate, position.epoch, position.step, current.complete_frac)
            for name, gradient in self.step(current, position.tally, batch, position.step).items():
                self.velocity[name] = self.job.numpy.momentum * self.velocity[name] - self.rate * gradient
                self.model[name] += self.velocity[name]
            position.step += 1
            position.cursor = batch.end
            signal = self.stop.signal  # Read once, so that no stop comes without its save.
            if signal or self.manager.steps_call_for_save(position.step) or self.manager.clock_calls_for_save():
                self.save(position, ends_epoch=False)
            stop_for(signal)
        self.end_pass(current, position.tally)

    def end_epoch(self, epoch: int, step: int) -> None:
        for named in self.job.data.evaluation_sets:
            current = Pass(dataset_name=named.name, training=False, epoch=epoch)
            tally = Tally(self.job.scores.calculate_exp_loss)
            for batch in self.batches(current, self.job.batches.inference, Cursor()):
                self.step(current, tally, batch, step)
            self.end_pass(current, tally)
        self.manager.finish_epoch(epoch, saved=self.manager.gets_checkpoint(epoch))
        self.observers.epoch_ended(epoch, self.manager.history.scores(epoch))

    def batches(self, current: Pass, batching: Batching, start: Cursor) -> Iterator[Batch]:
        dataset = self.datasets[current.dataset_name]
        keys = declare(self.job, dataset).data_keys
        self.observers.pass_started(current)
        with closing(iter_batches(dataset.epoch(current.epoch), batching, keys=keys, start=start)) as batches:
            yield from self.observers.timed(batches, current)

    def step(self, current: Pass, tally: Tally, batch: Batch, number: int) -> dict[str, Any]:
        total, count, gradients = self.job.numpy.train_step(
            model=self.model, batch=batch, **forward_compatible_kwargs()
        )
        losses = tally.add({"loss": (float(total), float(count))})
        rate = self.rate if current.training else None
        self.observers.step_ended(current, Step(global_step=number, batch=batch, losses=losses, learning_rate=rate))
        return dict(gradients)

    def end_pass(self, current: Pass, tally: Tally) -> None:
        self.observers.pass_ended(current, tally.scores())
        self.manager.history.record(current.epoch, current.dataset_name, current.scores)

    def save(self, position: Position, *, ends_epoch: bool) -> None:
        checkpoint = self.manager.checkpoint_at(position, ends_epoch=ends_epoch)
        if checkpoint is not None:
            optimizer = {"velocity": self.velocity, "users_state": self.observers.state_dict()}
            snapshot = Snapshot(weights=self.model, optimizer=optimizer, learning_rate=self.rate)
            self.manager.save(checkpoint, snapshot, position)
            self.observers.checkpoint_saved(str(checkpoint))


def run_training(job: NumpyJob, resources: ExitStack) -> Result:
    manager = CheckpointManager(job, JsonFormat())
    start = manager.take_over(resources)
    if start is None:
        return Result(scores=manager.history.all_scores())
    training = Training(job, manager, start, resources)
    with training.stop.listening():
        training.run(start)
    return Result(model=training.model, scores=manager.history.all_scores())


def train(config: Config) -> Result:
    return run_training_task(run_training, NumpyJob.parse(config), JsonFormat())


def check_model(examination: Examination[NumpyJob]) -> ModelReport | None:
    if "get_model" in examination.faulty_keys:
        return None
    model = build_model(examination.job, examination.start)
    return ModelReport(class_name="dict", parameters=sum(array.size for array in model.values()))


CHECK = CheckTask(NumpyJob, JsonFormat(), check_model)
