"""What all tasks share: the model on its device, passes over datasets, and the call of a step function."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import torch

from returnn_core import Dataset, TensorDict
from returnn_core.kit import Batch, Batching, Cursor, Epoch, forward_compatible_kwargs, iter_batches, run_context_ctx
from returnn_core_engine_torch.data.extern_data import ExternData
from returnn_core_engine_torch.data.transfer import Arrays, Transfer
from returnn_core_engine_torch.device import Precision, describe_memory, wanted_device
from returnn_core_engine_torch.distributed.team import Batches, Team
from returnn_core_engine_torch.job import TorchJob
from returnn_core_engine_torch.steps.context import RunContext
from returnn_core_engine_torch.steps.failures import explain
from returnn_core_engine_torch.weights.model import build_model, users_module
from returnn_core_training.data import declare
from returnn_core_training.observers import Observers, Pass, Run, open_observers
from returnn_core_training.resume import StartState


class Runner:
    """Builds the model from `start`. The team, the device and the observers default to what the job says."""

    def __init__(
        self,
        job: TorchJob,
        datasets: Mapping[str, Dataset],
        start: StartState,
        resources: ExitStack,
        *,
        team: Team | None = None,
        device: torch.device | None = None,
        observers: Observers | None = None,
    ) -> None:
        self.job = job
        self.datasets = datasets
        self.team = team or Team()
        self.device = device or self.team.choose_device(wanted_device(job.device))
        self.precision = Precision(job.device, self.device)
        self.transfer = Transfer(self.device, self.precision.float_dtype)
        self.observers = observers or open_observers(job, "torch", resources)
        self.model_arguments = start.model_epoch, start.model_step
        self._device_name = str(self.device)
        self._extern_data = {name: ExternData(declare(job, dataset), self.device) for name, dataset in datasets.items()}

        resources.enter_context(run_context_ctx(self.context("init", *self.model_arguments)))
        self.model = build_model(job, start, self.device, self.precision.float_dtype, moves=self.team.holds_whole_model)
        self.team.attach_model(self.model)
        self.users_model = users_module(self.model)
        self.observers.run_started(self._describe_run())

    def context(self, stage: str, epoch: int, step: int, **more: Any) -> RunContext:
        return RunContext(stage=stage, epoch=epoch, step=step, device=self._device_name, datasets=self.datasets, **more)

    def call_back(self, function: Callable[..., Any] | None, current: Pass, step: int) -> None:
        """Calls the config's `epoch_start` or `epoch_end`, if it has that."""
        if function is None:
            return
        more = {}
        if function is self.job.steps.epoch_end:
            more["scores"] = dict(current.scores)
        with run_context_ctx(self.context("init", current.epoch, step)):
            function(
                epoch=current.epoch,
                step=step,
                model=self.users_model,
                dataset_name=current.dataset_name,
                **more,
                **forward_compatible_kwargs(),
            )

    @contextmanager
    def batches(
        self,
        current: Pass,
        epoch: Epoch,
        batching: Batching,
        start: Cursor | None = None,
        share: tuple[int, int] = (0, 1),
    ) -> Iterator[Batches]:
        """The batches of a pass, on the device. Tell the observers of each step, and of the end of the pass."""
        if self.device.type == "cuda":
            if self.job.device.reset_dev_memory_caches:
                torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self.device)
        self.observers.pass_started(current)
        keys = self._extern_data[current.dataset_name].keys
        on_host = iter_batches(epoch, batching, keys=keys, start=start, share=share)
        on_device = self.transfer.ahead(on_host, threaded=epoch.dataset.options.settings.threads > 0)
        with closing(on_device):
            yield self.observers.timed(on_device, current)

    @contextmanager
    def stepping(self, context: RunContext, current: Pass, batch: Batch) -> Iterator[None]:
        """Surrounds a step and its backward pass, in which torch may run parts of the model again."""
        try:
            with run_context_ctx(context), self.precision.default_dtype():
                yield
        except Exception as error:
            place = f"Step {current.steps} of epoch {current.epoch} on {current.dataset_name!r}"
            modules = [(path, users_module(module)) for path, module in self.model.named_modules()]
            explain(error, place, batch, modules)
            raise

    def bind(self, current: Pass, batch: Batch, arrays: Arrays) -> TensorDict:
        """The step's argument `extern_data`."""
        return self._extern_data[current.dataset_name].bind(batch, arrays)

    def call_step(self, function: Callable[..., Any], extern_data: TensorDict) -> None:
        with self.precision.autocast():
            function(model=self.users_model, extern_data=extern_data, **forward_compatible_kwargs())

    def _describe_run(self) -> Run:
        logs_memory = self.job.observers.torch_log_memory_usage
        return Run(
            job=self.job,
            model=self.model,
            device=self._device_name,
            request_stop=self.team.stop.request,
            rank=self.team.rank,
            num_ranks=self.team.size,
            describe_waiting=self.team.describe_waiting,
            describe_memory=partial(describe_memory, self.device) if logs_memory else None,
        )
