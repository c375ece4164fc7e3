"""`--step`: a dataset's largest batch through the model. Nothing of it is kept."""

import time
from typing import Any

import attrs
import torch

from returnn_core import UserError
from returnn_core.kit import Batch, Batching, examples
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.commands.check.outline import Largest
from returnn_core_engine_torch.data.transfer import Arrays
from returnn_core_engine_torch.forwarding import Forwarder
from returnn_core_engine_torch.observers.interface import Pass
from returnn_core_engine_torch.optimization.updater import Updater
from returnn_core_engine_torch.runner import Runner
from returnn_core_engine_torch.scores.tally import Tally
from returnn_core_engine_torch.steps.forward_callback import ForwardCallback
from returnn_core_engine_torch.steps.losses import objective


class _Discard(ForwardCallback):
    """The config's own callback would write over the results of a real run."""

    def process_seq(self, **_: Any) -> None:
        pass


def run_step(
    runner: Runner, updater: Updater | None, name: str, batching: Batching, largest: Largest
) -> dict[str, Any]:
    """With `updater` it is a training step."""
    forwarding, (epoch, step) = runner.config.value("task", "train") == "forward", runner.model_arguments
    current = Pass(dataset_name=name, training=updater is not None, epoch=max(epoch, 1))
    runner.model.train(current.training)
    if not forwarding:
        runner.call_back("epoch_start", current, step)
    data, batching = runner.datasets[name].epoch(largest.epoch), attrs.evolve(batching, drop_last_batch=False)
    with torch.set_grad_enabled(current.training), runner.batches(current, data, batching, largest.start) as batches:
        if (first := next(batches, None)) is None:
            raise UserError(f"Dataset {name!r} gives no batch where the largest was expected. Add --deep.")
        (batch, arrays), began = first, time.perf_counter()
        losses: dict[str, float] = {}
        if forwarding:
            Forwarder(runner.config).forward(runner, current, batch, arrays, _Discard())
        else:
            losses = _losses(runner, updater, current, batch, arrays)
    peak = None
    if runner.device.type == "cuda":
        torch.cuda.synchronize(runner.device)
        peak = torch.cuda.max_memory_allocated(runner.device)
    return {
        "device": str(runner.device),
        "seqs": len(batch.tags),
        "shapes": {key: array.shape for key, array in batch.data.items()},
        "losses": losses,
        "seconds": time.perf_counter() - began,
        "peak_gpu_bytes": peak,
    }


def _losses(runner: Runner, updater: Updater | None, current: Pass, batch: Batch, arrays: Arrays) -> dict[str, float]:
    train_step, tally = settings.required_callback(runner.config, "train_step", "model, extern_data"), Tally()
    context = runner.context("train_step", current.epoch, runner.model_arguments[1], train_flag=current.training)
    with runner.stepping(context, current, batch):
        runner.call_step(train_step, runner.bind(batch, arrays))
        losses = tally.add(context.losses)
        if (names := tally.non_finite()) and runner.config.is_true("stop_on_nonfinite_train_score", True):
            raise UserError(f"The loss {examples(names)} is not finite. Look for the cause in this batch.")
        if updater is not None:
            updater.backward(objective(context.losses.values()))
            updater.update()  # The optimizer's state counts towards the memory.
    return losses
