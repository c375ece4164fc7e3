"""The task `forward`: runs `forward_step` on a dataset and hands each sequence's outputs to the callback."""

import gc
from contextlib import ExitStack
from typing import Any

import torch

from returnn_core import Config, UserError
from returnn_core.kit import Batch, Batching, examples, log
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.origin import inference_origin
from returnn_core_engine_torch.data.datasets import forward_set
from returnn_core_engine_torch.data.extern_data import templates
from returnn_core_engine_torch.data.transfer import Arrays
from returnn_core_engine_torch.observers.interface import Pass, Step
from returnn_core_engine_torch.runner import Runner
from returnn_core_engine_torch.steps.per_sequence import BatchOutputs


def run_forward(config: Config, resources: ExitStack) -> None:
    settings.required_callback(config, "get_model", "epoch, step")
    forwarder, batching = Forwarder(config), forward_batching(config)
    given = settings.required(config, "forward_callback", "a ForwardCallback, which receives the results")
    dataset = forward_set(config, resources)
    runner = Runner(config, {dataset.name: dataset}, inference_origin(config), resources)
    epoch, step = runner.model_arguments
    current = Pass(dataset_name=dataset.name, training=False, epoch=epoch)
    callback = forward_callback(given)
    runner.model.eval()
    with torch.no_grad():
        callback.init(model=runner.users_model)
        with runner.batches(current, dataset.epoch(max(epoch, 1)), batching) as batches:
            for batch, arrays in batches:
                runner.team.stop_if_asked()
                forwarder.forward(runner, current, batch, arrays, callback)
                runner.step_ended(current, Step(global_step=step, batch=batch, losses={}))
        runner.pass_ended(current, {})
        callback.finish()


def forward_batching(config: Config) -> Batching:
    batching = Batching.from_config(config, train=False)
    for key in ("max_seq_length", "min_seq_length", "drop_last_batch"):
        if getattr(batching, key) and not config.is_true("allow_skipping_seqs_in_forward"):
            raise UserError(
                f"{key} would leave sequences out of the forward task. "
                f"Pass ++{key} None, or set allow_skipping_seqs_in_forward = True."
            )
    return batching


def forward_callback(given: Any) -> Any:
    is_factory = isinstance(given, type) or (callable(given) and not hasattr(given, "process_seq"))
    callback = given() if is_factory else given
    if missing := [name for name in ("init", "process_seq", "finish") if not hasattr(callback, name)]:
        raise UserError(f"forward_callback has no method {missing[0]!r}. Derive it from ForwardCallback.")
    return callback


class Forwarder:
    def __init__(self, config: Config) -> None:
        self._forward_step = settings.required_callback(config, "forward_step", "model, extern_data")
        self._splits = config.is_true("forward_auto_split_batch_on_oom")
        declared = config.typed_value("model_outputs")
        self._expected = None if declared is None else templates(declared, "model_outputs")

    def forward(self, runner: Runner, current: Pass, batch: Batch, arrays: Arrays, callback: Any) -> None:
        expected = None if self._expected is None else self._expected.copy_template()
        context = runner.context("forward_step", *runner.model_arguments, expected_outputs=expected)
        with runner.stepping(context, current, batch):
            try:
                outputs = self._outputs(runner, context, batch, arrays)
            except torch.OutOfMemoryError:
                if not self._splits or len(batch.tags) == 1:
                    raise
            else:
                for tag, seq_outputs in zip(batch.tags, outputs, strict=True):
                    callback.process_seq(seq_tag=tag, outputs=seq_outputs)
                return
        # Only here, with the exception gone, can the tensors in its frames be freed.
        log.info("Out of memory with %d sequences. Trying each half.", len(batch.tags))
        del context
        arrays.clear()
        gc.collect()
        torch.cuda.empty_cache()
        middle = len(batch.tags) // 2
        for half in (_rows(batch, slice(middle)), _rows(batch, slice(middle, None))):
            self.forward(runner, current, half, runner.transfer.arrays(half), callback)

    def _outputs(self, runner: Runner, context: Any, batch: Batch, arrays: Arrays) -> BatchOutputs:
        expected = {} if self._expected is None else self._expected.data
        for tensor in expected.values():
            for dim in tensor.dims:
                dim.reset_sizes()
        if self._splits and runner.device.type == "cpu":
            # These share their memory with the batch, which a retry needs unchanged.
            arrays = {key: array.clone() if isinstance(array, torch.Tensor) else array for key, array in arrays.items()}
        runner.call_step(self._forward_step, runner.bind(batch, arrays))
        if unmarked := [name for name in expected if name not in context.outputs]:
            raise UserError(f"forward_step did not mark {examples(unmarked)}. Mark all that model_outputs lists.")
        return BatchOutputs(context.outputs, len(batch.tags))


def _rows(batch: Batch, rows: slice) -> Batch:
    """Some of a batch's sequences, with no more padding than they need."""
    lengths = {key: values[rows] for key, values in batch.lengths.items()}
    data = {
        key: array[rows, : lengths[key].max()] if key in lengths else array[rows] for key, array in batch.data.items()
    }
    return Batch(batch.tags[rows], data, lengths)
