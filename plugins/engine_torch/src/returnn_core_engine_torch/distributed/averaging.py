"""`reduce_type = "param"`: ranks train apart, and average their parameters after every n-th update.

As in RETURNN, they meet before an epoch's first step and before each step that ends in an averaging. A rank that
wants to save or stop in between, or has waited long, calls the others, which come after whatever step they are in.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import attrs

from returnn_core.kit import Batch, Cursor
from returnn_core_engine_torch.checkpoints.resume_entry import RankState
from returnn_core_engine_torch.distributed.optimizer_state import average_state
from returnn_core_engine_torch.distributed.several import SeveralRanks, epoch_is_over, share_done
from returnn_core_engine_torch.distributed.team import Batches, TrainingPass


class _Report(NamedTuple):
    """What a rank brings to a meeting."""

    has_arrived: float = False  # If not, it has only come to save, stop or answer a call, and still has steps to take.
    has_batch: float = False
    averages: float = False  # After the step on that batch.
    done: float = 1.0
    step: float = 0
    signal: float = 0
    wants_save: float = False


class AveragingTeam(SeveralRanks):
    def training_batches(self, batches: Batches, training: TrainingPass) -> Batches:
        position = training.position
        waits_for_all = self._waits_for_all(training)
        while True:
            item, reports = next(batches, None), []
            averages = item is not None and self._ends_in_averaging(item[0], training)
            if item is None or averages or not position.current.steps:
                reports = self._wait_for_all(None if item is None else item[0], averages, training)
                has_batch = [bool(report.has_batch) for report in reports]
                if epoch_is_over(has_batch, waits_for_all):
                    break
            if item is not None:
                if reports and self._options.sync_complete_frac:
                    done = sum(report.done for report in reports) / self.size
                    item[0].complete_frac = None if math.isnan(done) else done
                yield item
            elif waits_for_all:
                position.skip_to(int(max(report.step + report.has_batch for report in reports)))
            if any(report.averages for report in reports):
                self._average(training, self._ranks_with_news(training), self._options.sync_optimizer_state)
            if item is not None:
                self._pause_if_asked(training)
        if item is not None:
            self._say_what_is_left(training, has_batch.index(False))
        if waits_for_all or self._options.sync_at_epoch_end:
            position.skip_to(int(max(report.step for report in reports)))
            self._end_epoch(training, waits_for_all)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        tensors = [*self._model.parameters(), *self._buffers().values()]
        own = [] if self.is_leader else [(tensor, tensor.detach().to("cpu", copy=True)) for tensor in tensors]
        self._group.broadcast_tensors(0, tensors, "share the weights to evaluate")
        try:
            yield
        finally:
            for tensor, values in own:
                tensor.detach().copy_(values)

    def _unshared(self, own: RankState) -> RankState:
        if own.position is None and self._options.sync_at_epoch_end:
            return attrs.evolve(own, weights=None, optimizer=None)
        return own

    def _ends_in_averaging(self, batch: Batch, training: TrainingPass) -> bool:
        is_last = training.position.unshared_updates + 1 >= self._options.param_sync_step
        return is_last and training.completes_update(batch)

    def _wait_for_all(self, batch: Batch | None, averages: bool, training: TrainingPass) -> list[_Report]:
        done = share_done(batch)
        while True:
            reports = self._meet(_Report(True, batch is not None, averages, done), training)
            if all(report.has_arrived for report in reports):
                return reports

    def _pause_if_asked(self, training: TrainingPass) -> None:
        due = training.steps_call_for_save(training.position.step)  # The others get there by themselves.
        if due or self.stop.signal or self._is_called() or (self.is_leader and training.clock_calls_for_save()):
            self._meet(_Report(wants_save=due), training)

    def _meet(self, own: _Report, training: TrainingPass) -> list[_Report]:
        signal, is_time = self.stop.signal or 0, self.is_leader and training.clock_calls_for_save()
        self._meetings += 1
        if signal or is_time:
            self._group.watch.call_for(self._meetings)
        own = own._replace(step=training.position.step, signal=signal, wants_save=own.wants_save or is_time)
        purpose = "average the parameters, or end the epoch" if own.has_arrived else "save"
        rows = self._group.all_gather_numbers(own, purpose, partial(self._call_if_needed, training))
        reports = [_Report(*row) for row in rows]
        self._save_or_stop(training, any(r.wants_save for r in reports), int(max(r.signal for r in reports)))
        return reports

    def _call_if_needed(self, training: TrainingPass, waited: float) -> None:
        """A rank may wait for many steps of the others. If they answer a call, its timeout starts anew."""
        is_time = self.is_leader and training.clock_calls_for_save()
        if self.stop.signal or is_time or waited > self._options.timeout_sec / 10:
            self._group.watch.call_for(self._meetings)

    def _ranks_with_news(self, training: TrainingPass) -> list[bool]:
        """A rank that has been idle since the last averaging would only water down what the others have learnt."""
        return self._which(training.position.unshared_updates > 0)

    def _which(self, condition: bool) -> list[bool]:
        """The ranks for which it holds, or all if there is none."""
        flags = [bool(flag) for (flag,) in self._group.all_gather_numbers([condition], "average the parameters")]
        if any(flags):
            return flags
        return [True] * self.size

    def _average(self, training: TrainingPass, counted: list[bool], with_optimizer: bool) -> None:
        self._group.average(self._model.parameters(), counted, "average the parameters")
        if with_optimizer:
            average_state(self._group, training.optimizer, self._device, counted)
        training.position.unshared_updates = 0

    def _end_epoch(self, training: TrainingPass, has_shards: bool) -> None:
        """With shards, the checkpoint would otherwise lack what only another rank has seen."""
        everyone, active = [True] * self.size, self._which(training.position.cursor != Cursor())
        self._average(training, self._ranks_with_news(training) if has_shards else everyone, with_optimizer=False)
        if self._options.sync_at_epoch_end:
            self._group.average(self._buffers().values(), active, "average the buffers")
            average_state(self._group, training.optimizer, self._device, active)
        elif not all(active):
            takes = not active[self.rank]
            self._group.broadcast_tensors(
                active.index(True), self._buffers().values(), "share the buffers", takes=takes
            )
