"""One batch through `forward_step`."""

import gc
from typing import Any

import torch

from returnn_core import UserError
from returnn_core.kit import Batch, examples, log
from returnn_core_engine_torch.data.transfer import Arrays
from returnn_core_engine_torch.forwarding.outputs import BatchOutputs, OutputDims
from returnn_core_engine_torch.job.forward import ForwardKeys
from returnn_core_engine_torch.runner import Runner
from returnn_core_training.observers import Pass


class Forwarder:
    def __init__(self, keys: ForwardKeys) -> None:
        self.dims = OutputDims()
        self._forward_step = keys.forward_step
        self._splits = keys.forward_auto_split_batch_on_oom
        self._expected = keys.model_outputs

    def outputs(self, runner: Runner, current: Pass, batch: Batch, arrays: Arrays) -> list[BatchOutputs]:
        """In several parts, if the batch has to be split for lack of memory."""
        expected = None if self._expected is None else self._expected.copy_template()
        context = runner.context("forward_step", *runner.model_arguments, expected_outputs=expected)
        with runner.stepping(context, current, batch):
            try:
                return [self._step(runner, context, current, batch, arrays)]
            except torch.OutOfMemoryError:
                if not self._splits or len(batch.tags) == 1:
                    raise
        # Only here, with the exception gone, can the tensors in its frames be freed.
        log.info("Out of memory with %d sequences. Trying each half.", len(batch.tags))
        del context
        arrays.clear()
        gc.collect()
        torch.cuda.empty_cache()
        middle = len(batch.tags) // 2
        parts = []
        for half in (_rows(batch, slice(middle)), _rows(batch, slice(middle, None))):
            parts += self.outputs(runner, current, half, runner.transfer.arrays(half))
        return parts

    def _step(self, runner: Runner, context: Any, current: Pass, batch: Batch, arrays: Arrays) -> BatchOutputs:
        expected = {} if self._expected is None else self._expected.data
        for tensor in expected.values():
            for dim in tensor.dims:
                dim.reset_sizes()
        if self._splits and runner.device.type == "cpu":
            # These share their memory with the batch, which a retry needs unchanged.
            arrays = {key: array.clone() if isinstance(array, torch.Tensor) else array for key, array in arrays.items()}
        runner.call_step(self._forward_step, runner.bind(current, batch, arrays))
        unmarked = [name for name in expected if name not in context.outputs]
        if unmarked:
            raise UserError(f"forward_step did not mark {examples(unmarked)}. Mark all that model_outputs lists.")
        return self.dims.to_plain(context.outputs, batch.tags)


def _rows(batch: Batch, rows: slice) -> Batch:
    """Some of a batch's sequences, with no more padding than they need."""
    lengths = {key: values[rows] for key, values in batch.lengths.items()}
    data = {key: array[rows] for key, array in batch.data.items()}
    for key, own_lengths in lengths.items():
        data[key] = data[key][:, : own_lengths.max()]
    return Batch(batch.tags[rows], data, lengths, positions=batch.positions[rows])
