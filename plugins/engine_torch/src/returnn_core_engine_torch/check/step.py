"""`--step`: each dataset's largest batch through the model. Nothing of it is kept."""

import gc
import time
from collections.abc import Sequence

import attrs
import torch

from returnn_core import UserError
from returnn_core.kit import Batch, Epoch, examples
from returnn_core_engine_torch.data.transfer import Arrays
from returnn_core_engine_torch.forwarding import Forwarder
from returnn_core_engine_torch.optimization.updater import Updater
from returnn_core_engine_torch.runner import Runner
from returnn_core_engine_torch.steps.counting import count_losses
from returnn_core_engine_torch.steps.losses import objective
from returnn_core_training.check import LargestBatch, StepReport
from returnn_core_training.observers import Pass
from returnn_core_training.scores import Tally


class TrialSteps:
    """Steps on one dataset. With an updater they are training steps."""

    def __init__(self, runner: Runner, updater: Updater | None, name: str) -> None:
        self.device = runner.device
        self._runner = runner
        self._updater = updater
        self._pass = Pass(dataset_name=name, training=updater is not None, epoch=max(runner.model_arguments[0], 1))
        self._epoch: Epoch | None = None

    def run(self, batches: Sequence[LargestBatch]) -> StepReport:
        """A step on the first batch. On CUDA, more follow on all of them to find the peak of memory."""
        runner = self._runner
        runner.model.train(self._pass.training)
        runner.call_back(runner.job.steps.epoch_start, self._pass, runner.model_arguments[1])
        report = self._step(batches[0], checks=True)
        if self._updater is not None:
            self._updater.update()
        if self.device.type != "cuda":
            return report
        return attrs.evolve(report, peak_gpu_bytes=self.peak_memory(batches))

    def peak_memory(self, batches: Sequence[LargestBatch]) -> int:
        """That of steps in the midst of a run, when the optimizer's state and earlier gradients take room too."""
        self._release_memory()
        if self._updater is not None and not self._updater.optimizer.state:
            self._step_and_update(batches[0])
        return max(self._step_and_update(batch) for batch in batches)

    def _step_and_update(self, batch: LargestBatch) -> int:
        self._step(batch)
        if self._updater is not None:
            if self._runner.job.updates.accum_grad_multiple_step not in (0, 1):
                self._step(batch)
            self._runner.model.zero_grad(set_to_none=False)  # A scaler skips no update with these.
            self._updater.update()
        return torch.cuda.max_memory_allocated(self.device)  # Each step begins by resetting it.

    def _release_memory(self) -> None:
        """An earlier step may have ended halfway, for lack of it."""
        if self._updater is not None:
            self._updater.discard()
        gc.collect()
        torch.cuda.empty_cache()

    def _step(self, largest: LargestBatch, *, checks: bool = False) -> StepReport:
        runner, current = self._runner, self._pass
        if self._epoch is None or self._epoch.number != largest.epoch:
            self._epoch = runner.datasets[current.dataset_name].epoch(largest.epoch)
        with (
            torch.set_grad_enabled(current.training),
            runner.batches(current, self._epoch, largest.batching, largest.start) as batches,
        ):
            first = next(batches, None)
            if first is None:
                name = current.dataset_name
                raise UserError(f"Dataset {name!r} gives no batch where the largest was expected. Add --deep.")
            batch, arrays = first
            began = time.perf_counter()
            losses = self._call(batch, arrays, checks)
            if self.device.type == "cuda":
                torch.cuda.synchronize(self.device)
            return StepReport(
                device=str(self.device),
                seqs=len(batch.tags),
                shapes={key: array.shape for key, array in batch.data.items()},
                losses=losses,
                seconds=time.perf_counter() - began,
            )

    def _call(self, batch: Batch, arrays: Arrays, checks: bool) -> dict[str, float]:
        """Runs the task's step, and its backward pass. Returns its losses."""
        runner, current = self._runner, self._pass
        if runner.job.task == "forward":
            # The config's callback is left out, as it would write over the results of a real run.
            Forwarder(runner.job.forward).outputs(runner, current, batch, arrays)
            return {}
        keys = runner.job.steps
        tally = Tally()
        context = runner.context("train_step", current.epoch, runner.model_arguments[1], train_flag=current.training)
        with runner.stepping(context, current, batch):
            runner.call_step(keys.train_step, runner.bind(current, batch, arrays))
            losses = count_losses(tally, context.losses, {})
            if checks and tally.non_finite() and keys.stop_on_nonfinite_train_score:
                names = examples(tally.non_finite())
                raise UserError(f"The loss {names} is not finite. Look for the cause in this batch.")
            if self._updater is not None:
                self._updater.backward(objective(context.losses.values()))
        return losses
