"""What all tasks share: the model on its device, passes over datasets, and the call of a step function."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import torch

from returnn_core import Config, Dataset, TensorDict
from returnn_core.kit import (
    Batch,
    Batching,
    Cursor,
    Epoch,
    forward_compatible_kwargs,
    iter_batches,
    run_context_ctx,
)
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.origin import Origin
from returnn_core_engine_torch.data.extern_data import declare
from returnn_core_engine_torch.data.transfer import Arrays, Transfer
from returnn_core_engine_torch.device import Precision
from returnn_core_engine_torch.distributed.team import Filler, Team
from returnn_core_engine_torch.observers.interface import Pass, Run, Step, open_observers
from returnn_core_engine_torch.process.failures import explain
from returnn_core_engine_torch.steps.context import RunContext
from returnn_core_engine_torch.weights.model import build_model, users_module


class Runner:
    def __init__(
        self,
        config: Config,
        datasets: Mapping[str, Dataset],
        origin: Origin,
        resources: ExitStack,
        *,
        observed: bool = True,
        team: Team | None = None,
    ) -> None:
        task = config.value("task", "train")
        self.config, self.datasets, self.team = config, datasets, team or Team()
        self.stop, self.device = self.team.stop, self.team.choose_device(config)
        self.precision = Precision(config, self.device)
        self.transfer = Transfer(self.device, self.precision.float_dtype)
        self.observers = open_observers(config, resources) if observed else []
        self.model_arguments = epoch, step = origin.model_epoch, origin.model_step
        self._declared = declare(config, datasets, inference=task == "forward")
        self._epoch_callbacks = {key: settings.callback(config, key) for key in ("epoch_start", "epoch_end")}
        self._device_name, self._clock = str(self.device), 0.0
        resources.enter_context(run_context_ctx(self.context("init", epoch, step)))
        self.model = build_model(
            config,
            origin,
            self.device,
            self.precision.float_dtype,
            training=task == "train",
            moves=self.team.holds_whole_model,
        )
        self.team.adopt(self.model)
        self.users_model = users_module(self.model)
        run = Run(
            config=config,
            model=self.model,
            device=self._device_name,
            request_stop=self.stop.request,
            rank=self.team.rank,
            num_ranks=self.team.size,
            describe_waiting=self.team.describe_waiting,
        )
        for observer in self.observers:
            observer.run_started(run)

    def context(self, stage: str, epoch: int, step: int, **more: Any) -> RunContext:
        return RunContext(stage=stage, epoch=epoch, step=step, device=self._device_name, datasets=self.datasets, **more)

    def call_back(self, key: str, current: Pass, step: int) -> None:
        """Calls the config's `epoch_start` or `epoch_end`."""
        if function := self._epoch_callbacks[key]:
            arguments = {
                "epoch": current.epoch,
                "step": step,
                "model": self.users_model,
                "dataset_name": current.dataset_name,
            }
            with run_context_ctx(self.context("init", current.epoch, step)):
                function(**arguments, **forward_compatible_kwargs())

    @contextmanager
    def batches(
        self,
        current: Pass,
        epoch: Epoch,
        batching: Batching,
        start: Cursor | None = None,
        share: tuple[int, int] = (0, 1),
    ) -> Iterator[Iterator[tuple[Batch, Arrays]]]:
        """The batches of a pass, on the device. Call `step_ended` for each, and `pass_ended` after the last."""
        if self.device.type == "cuda":
            if self.config.is_true("reset_dev_memory_caches"):
                torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self.device)
        for observer in self.observers:
            observer.pass_started(current)
        self._clock = time.perf_counter()
        self._extern_data = self._declared[current.dataset_name]
        source = self.transfer.ahead(
            iter_batches(epoch, batching, keys=self._extern_data.keys, start=start, share=share)
        )
        with closing(source):
            yield _timed(source, current)

    @contextmanager
    def stepping(self, context: RunContext, current: Pass, batch: Batch) -> Iterator[None]:
        """Surrounds a step and its backward pass, in which torch may run parts of the model again."""
        try:
            with run_context_ctx(context), self.precision.default_dtype():
                yield
        except Exception as error:
            explain(error, f"Step {current.steps} of epoch {current.epoch} on {current.dataset_name!r}", batch)
            raise

    def bind(self, batch: Batch, arrays: Arrays) -> TensorDict:
        return self._extern_data.bind(batch, arrays)

    def call_step(self, function: Callable[..., Any], extern_data: TensorDict) -> None:
        with self.precision.autocast():
            function(model=self.users_model, extern_data=extern_data, **forward_compatible_kwargs())

    def step_ended(self, current: Pass, step: Step) -> None:
        current.steps, current.complete_frac = current.steps + 1, step.batch.complete_frac
        for key, lengths in () if isinstance(step.batch, Filler) else step.batch.lengths.items():
            padded = len(lengths) * step.batch.data[key].shape[1]
            current.frames[key] = current.frames.get(key, 0) + sum(lengths.tolist())
            current.padded_frames[key] = current.padded_frames.get(key, 0) + padded
        self._count_time(current)
        for observer in self.observers:
            observer.step_ended(current, step)

    def pass_ended(self, current: Pass, scores: dict[str, float]) -> None:
        self._count_time(current)
        current.scores = scores
        for observer in self.observers:
            observer.pass_ended(current)

    def _count_time(self, current: Pass) -> None:
        before, self._clock = self._clock, time.perf_counter()
        current.seconds += self._clock - before


def _timed(items: Generator[tuple[Batch, Arrays], None, None], current: Pass) -> Iterator[tuple[Batch, Arrays]]:
    while True:
        began = time.perf_counter()
        item = next(items, None)
        current.waiting_seconds += time.perf_counter() - began
        if item is None:
            return
        yield item
