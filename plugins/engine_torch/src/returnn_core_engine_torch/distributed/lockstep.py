"""Teams whose ranks share the gradients of every update, and so take each step together."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import attrs
import torch

from returnn_core.kit import Batch
from returnn_core_engine_torch.checkpoints.resume_entry import RankState
from returnn_core_engine_torch.data.transfer import Arrays, Transfer
from returnn_core_engine_torch.distributed.several import SeveralRanks, epoch_is_over, share_done
from returnn_core_engine_torch.distributed.team import Batches, TrainingPass
from returnn_core_training.data import Filler

_FILLER_TAG = "<filler>"


class StepModule(torch.nn.Module):
    """torch's wrappers act around `forward`, while a step function may use any part of the model in any way."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, step: Callable[[], Any]) -> Any:
        return step()


class LockstepTeam(SeveralRanks):
    """Subclasses leave the mean over all ranks in the gradients. `_weight` makes that the mean over real batches."""

    _weight = 1.0

    def training_batches(self, batches: Batches, training: TrainingPass) -> Batches:
        position = training.position
        waits_for_all = self._waits_for_all(training)
        save_is_due = False
        while True:
            item = next(batches, None)
            row = [item is not None, share_done(item[0] if item else None), save_is_due, self.stop.signal or 0]
            rows = self._group.all_gather_numbers(row, f"begin step {position.step}")
            has_batch, shares_done, saves_due, signals = zip(*rows, strict=True)
            self._save_or_stop(training, any(saves_due), int(max(signals)))
            if epoch_is_over(has_batch, waits_for_all):
                break

            source = has_batch.index(True)
            batch, arrays = self._with_fillers(item, has_batch, training.transfer)
            if item is None:
                self._weight = 0.0
                batch.end = position.cursor
            else:
                self._weight = self.size / sum(has_batch)
            # All ranks need the same progress: the rate and the moment of the update may depend on it.
            done = sum(shares_done) / self.size if self._options.sync_complete_frac else shares_done[source]
            batch.complete_frac = None if math.isnan(done) else done
            yield batch, arrays

            if not all(has_batch):  # What a filler did to statistics, such as BatchNorm's, is overwritten.
                self._group.broadcast_tensors(source, self._buffers().values(), "share the buffers", takes=item is None)
            is_time = self.is_leader and training.clock_calls_for_save()
            save_is_due = is_time or training.steps_call_for_save(position.step)
        if item is not None:
            self._say_what_is_left(training, has_batch.index(False))
        self._group.broadcast_tensors(0, self._buffers().values(), "share the buffers")

    def backward(
        self, forward: Callable[[], torch.Tensor], backward: Callable[[torch.Tensor], None], completes_update: bool
    ) -> None:
        def weighted() -> torch.Tensor:
            if not self._weight:
                with _out_of_shared_statistics(self._model):
                    return forward() * 0.0
            if self._weight == 1:
                return forward()
            return forward() * self._weight

        def announced(objective: torch.Tensor) -> None:
            with self._group.doing("is in the backward pass, which may wait for the others' gradients"):
                backward(objective)

        self._share_gradients(weighted, announced, completes_update)

    def common_noise(self, noise: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        self._group.broadcast_tensors(0, [noise], "share the gradient noise")
        return self.local_shard(noise, gradient)

    def _share_gradients(
        self, forward: Callable[[], torch.Tensor], backward: Callable[[torch.Tensor], None], completes_update: bool
    ) -> None:
        raise NotImplementedError

    def _unshared(self, own: RankState) -> RankState:
        """Only the buffers differ, and only until the epoch's end."""
        buffers = None if own.position is None else self._buffers()
        return attrs.evolve(own, weights=buffers, optimizer=None)

    def _with_fillers(
        self, item: tuple[Batch, Arrays] | None, has_batch: tuple[float, ...], transfer: Transfer
    ) -> tuple[Batch, Arrays]:
        """A filler copies a batch of the same step, so it takes branches that are taken anyway, and is as finite."""
        source, purpose = has_batch.index(True), "pass on a filler batch"
        if item is None:
            real: Batch = self._group.receive(source, purpose)
            filler = Filler([_FILLER_TAG] * len(real.tags), real.data, real.lengths)
            return filler, transfer.arrays(filler)
        if self.rank == source:
            for rank in range(self.size):
                if not has_batch[rank]:
                    self._group.send(item[0], rank, purpose)
        return item


@contextmanager
def _out_of_shared_statistics(model: torch.nn.Module) -> Iterator[None]:
    """SyncBatchNorm pools the batches of all ranks. It gets an empty one, and the filler goes round it."""
    inputs: list[torch.Tensor] = []

    def empty(_module: Any, arguments: tuple[torch.Tensor, ...]) -> torch.Tensor:
        inputs.append(arguments[0])
        return arguments[0][:0]

    def refill(_module: Any, _arguments: Any, output: torch.Tensor) -> torch.Tensor:
        return inputs.pop() + output.sum()  # The sum is 0, and keeps the layer in the backward pass.

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, torch.nn.SyncBatchNorm) and module.training:
                hooks.enter_context(module.register_forward_pre_hook(empty))
                hooks.enter_context(module.register_forward_hook(refill))
        yield
