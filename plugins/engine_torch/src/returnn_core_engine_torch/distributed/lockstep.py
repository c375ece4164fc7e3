"""Teams whose ranks share the gradients of every update, and so take each step together."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from returnn_core.kit import Batch
from returnn_core_engine_torch.data.transfer import Arrays, Transfer
from returnn_core_engine_torch.distributed.rank_states import RankState, rank_state
from returnn_core_engine_torch.distributed.several import SeveralRanks
from returnn_core_engine_torch.distributed.team import Batches, Filler, Snapshot, TrainingPass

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
        progress, waits_for_all, due, source = training.progress, self._waits_for_all(training), False, 0
        while True:
            item = next(batches, None)
            done = 1.0 if item is None else math.nan if item[0].complete_frac is None else item[0].complete_frac
            row = [item is not None, done, due, self.stop.signal or 0]
            has_batch, dones, dues, signals = zip(*self._group.table(row, f"begin step {progress.step}"), strict=True)
            self._save_or_stop(training, any(dues), int(max(signals)))
            if not (any(has_batch) if waits_for_all else all(has_batch)):
                break
            batch, arrays = self._with_fillers(item, has_batch, training.transfer)
            source, self._weight = has_batch.index(True), 0.0 if item is None else self.size / sum(has_batch)
            # All ranks need the same progress: the rate and the moment of the update may depend on it.
            done = sum(dones) / self.size if self._options.sync_complete_frac else dones[source]
            batch.complete_frac = None if math.isnan(done) else done
            batch.end = progress.cursor if item is None else batch.end
            yield batch, arrays
            if not all(has_batch):  # What a filler did to statistics, such as BatchNorm's, is overwritten.
                self._group.copy_from(source, self._buffers().values(), "share the buffers", takes=item is None)
            due = training.steps_call_for_save(progress.step) or (self.is_leader and training.clock_calls_for_save())
        if item is not None:
            self._say_what_is_left(training, has_batch.index(False))
        self._group.copy_from(0, self._buffers().values(), "share the buffers")

    def backward(
        self, forward: Callable[[], torch.Tensor], backward: Callable[[torch.Tensor], None], completes_update: bool
    ) -> None:
        def weighted() -> torch.Tensor:
            if not self._weight:
                with _out_of_shared_statistics(self._model):
                    return forward() * 0.0
            return forward() if self._weight == 1 else forward() * self._weight

        def announced(objective: torch.Tensor) -> None:
            with self._group.doing("is in the backward pass, which may wait for the others' gradients"):
                backward(objective)

        self._share_gradients(weighted, announced, completes_update)

    def common_noise(self, noise: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        self._group.copy_from(0, [noise], "share the gradient noise")
        return self.own_share(noise, gradient)

    def _share_gradients(
        self, forward: Callable[[], torch.Tensor], backward: Callable[[torch.Tensor], None], completes_update: bool
    ) -> None:
        raise NotImplementedError

    def _own_state(self, own: Snapshot) -> RankState:
        return rank_state(own, weights=None if own.progress is None else self._buffers())

    def _with_fillers(
        self, item: tuple[Batch, Arrays] | None, has_batch: tuple[float, ...], transfer: Transfer
    ) -> tuple[Batch, Arrays]:
        """A filler copies a batch of the same step, so it takes branches that are taken anyway, and is as finite."""
        source, purpose = has_batch.index(True), "pass on a filler batch"
        if item is None:
            real: Batch = self._group.receive(source, purpose)
            filler = Filler([_FILLER_TAG] * len(real.tags), real.data, real.lengths)
            return filler, transfer.arrays(filler)
        for rank in range(self.size) if self.rank == source else ():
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
