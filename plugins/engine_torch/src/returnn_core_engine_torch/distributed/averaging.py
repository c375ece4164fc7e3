"""`reduce_type = "param"`: ranks train apart, and average their parameters after every n-th update.

As in RETURNN, they meet before an epoch's first step and before each step that ends in an averaging. A rank that
wants to save or stop in between, or has waited long, calls the others, which come after whatever step they are in.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from returnn_core.kit import Batch, Cursor
from returnn_core_engine_torch.distributed.optimizer_state import average_state
from returnn_core_engine_torch.distributed.rank_states import RankState, rank_state
from returnn_core_engine_torch.distributed.several import SeveralRanks
from returnn_core_engine_torch.distributed.team import Batches, Snapshot, TrainingPass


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
        progress, waits_for_all = training.progress, self._waits_for_all(training)
        while True:
            item, reports = next(batches, None), []
            averages = item is not None and self._ends_in_averaging(item[0], training)
            if item is None or averages or not progress.current.steps:
                reports = self._wait_for_all(None if item is None else item[0], averages, training)
                has_batch = [bool(report.has_batch) for report in reports]
                if not (any(has_batch) if waits_for_all else all(has_batch)):
                    break
            if item is not None:
                if reports and self._options.sync_complete_frac:
                    done = sum(report.done for report in reports) / self.size
                    item[0].complete_frac = None if math.isnan(done) else done
                yield item
            elif waits_for_all:
                progress.skip_to(int(max(report.step + report.has_batch for report in reports)))
            if any(report.averages for report in reports):
                self._average(training, self._ranks_with_news(training), self._options.sync_optimizer_state)
            if item is not None:
                self._pause_if_asked(training)
        if item is not None:
            self._say_what_is_left(training, has_batch.index(False))
        if waits_for_all or self._options.sync_at_epoch_end:
            progress.skip_to(int(max(report.step for report in reports)))
            self._end_epoch(training, waits_for_all)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        tensors = [*self._model.parameters(), *self._buffers().values()]
        own = [] if self.is_leader else [(tensor, tensor.detach().to("cpu", copy=True)) for tensor in tensors]
        self._group.copy_from(0, tensors, "share the weights to evaluate")
        try:
            yield
        finally:
            for tensor, values in own:
                tensor.detach().copy_(values)

    def _own_state(self, own: Snapshot) -> RankState:
        if own.progress is None and self._options.sync_at_epoch_end:
            return rank_state(own)
        return rank_state(own, weights=own.weights, optimizer=own.optimizer["optimizer"])

    def _ends_in_averaging(self, batch: Batch, training: TrainingPass) -> bool:
        is_last = training.progress.unshared_updates + 1 >= self._options.param_sync_step
        return is_last and training.completes_update(batch)

    def _wait_for_all(self, batch: Batch | None, averages: bool, training: TrainingPass) -> list[_Report]:
        done = 1.0 if batch is None else math.nan if batch.complete_frac is None else batch.complete_frac
        while True:
            reports = self._meet(_Report(True, batch is not None, averages, done), training)
            if all(report.has_arrived for report in reports):
                return reports

    def _pause_if_asked(self, training: TrainingPass) -> None:
        due = training.steps_call_for_save(training.progress.step)  # The others get there by themselves.
        if due or self.stop.signal or self._is_called() or (self.is_leader and training.clock_calls_for_save()):
            self._meet(_Report(wants_save=due), training)

    def _meet(self, own: _Report, training: TrainingPass) -> list[_Report]:
        signal, is_time = self.stop.signal or 0, self.is_leader and training.clock_calls_for_save()
        self._meetings += 1
        if signal or is_time:
            self._group.watch.call_for(self._meetings)
        own = own._replace(step=training.progress.step, signal=signal, wants_save=own.wants_save or is_time)
        purpose = "average the parameters, or end the epoch" if own.has_arrived else "save"
        rows = self._group.table(own, purpose, partial(self._call_if_needed, training))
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
        return self._which(training.progress.unshared_updates > 0)

    def _which(self, condition: bool) -> list[bool]:
        """The ranks for which it holds, or all if there is none."""
        flags = [bool(flag) for (flag,) in self._group.table([condition], "average the parameters")]
        return flags if any(flags) else [True] * self.size

    def _average(self, training: TrainingPass, counted: list[bool], with_optimizer: bool) -> None:
        self._group.average(self._model.parameters(), counted, "average the parameters")
        if with_optimizer:
            average_state(self._group, training.optimizer, self._device, counted)
        training.progress.unshared_updates = 0

    def _end_epoch(self, training: TrainingPass, has_shards: bool) -> None:
        """With shards, the checkpoint would otherwise lack what only another rank has seen."""
        everyone, active = [True] * self.size, self._which(training.progress.cursor != Cursor())
        self._average(training, self._ranks_with_news(training) if has_shards else everyone, with_optimizer=False)
        if self._options.sync_at_epoch_end:
            self._group.average(self._buffers().values(), active, "average the buffers")
            average_state(self._group, training.optimizer, self._device, active)
        elif not all(active):
            takes = not active[self.rank]
            self._group.copy_from(active.index(True), self._buffers().values(), "share the buffers", takes=takes)
