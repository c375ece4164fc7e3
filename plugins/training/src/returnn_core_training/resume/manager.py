"""The files of one training: taking them over, saving when it is due, and pruning."""

import time
from collections import deque
from contextlib import ExitStack
from functools import partial
from typing import Any

from returnn_core.kit import log
from returnn_core_training.checkpoints import (
    Checkpoint,
    CheckpointStore,
    Copier,
    FileFormat,
    kept_scores,
    stored_scores,
)
from returnn_core_training.checkpoints.writer import Writer
from returnn_core_training.job import Job
from returnn_core_training.process import checkpoint_lock, output_lock
from returnn_core_training.resume.contents import Snapshot, write_contents
from returnn_core_training.resume.finding import find_training_start, from_file, is_trained, store_of
from returnn_core_training.resume.position import Position
from returnn_core_training.resume.pruning import Pruner
from returnn_core_training.resume.start import StartState
from returnn_core_training.scores import History, epochs_without_gain, format_epochs, require_score


class CheckpointManager:
    """Looks after a training's checkpoints and its score file. All writes reach the disk in the order of the calls.

    Without `writes`, it only reads: that is for all ranks but the leader, and for `check`.
    """

    def __init__(self, job: Job, file_format: FileFormat, *, writes: bool = True) -> None:
        self._job = job
        self._file_format = file_format
        self._writes = writes and not job.saving.dry_run
        self._saved_at = time.monotonic()
        self._writer = Writer()
        self._copy: Copier | None = None  # Only for writes in the background.
        self._on_disk: deque[str] = deque()  # The saves that nobody has been told of.
        self.store = store_of(job, file_format)
        self._pruner = None if self.store is None else Pruner(job, self.store)
        self.saves = self.store is not None and not job.saving.dry_run  # Whether the training has checkpoints at all.
        self.history = History(
            job.scores, writes=self._writes, submit=self._writer.submit, awaits_checkpoint=self._awaits_checkpoint
        )

    # Starting.

    def take_over(self, resources: ExitStack) -> StartState | None:
        """Locks and repairs the files, and fills `history`. Returns where to start, or None if all is trained."""
        if self._writes:
            if self.store is not None:
                resources.enter_context(checkpoint_lock(self.store.prefix))
            if self.history.path:
                resources.enter_context(output_lock(self.history.path))
            if self.store is not None:
                self.store.recover()
        if self.is_trained():
            return None
        start = self.find_start()
        self.restore_history(start)
        return start

    def is_trained(self) -> bool:
        """Whether the last epoch's model is there, while nothing is left to resume from. If so, fills `history`."""
        last = self._last_model()
        if self.store is None or last is None or self._job.start.start_epoch is not None:
            return False
        return is_trained(self.store, last.epoch) and self.has_ended()

    def has_ended(self) -> bool:
        """Whether the last epoch is saved, by `num_epochs` or `early_stopping`. If so, fills `history`."""
        last = self._last_model()
        if last is None:
            return False
        self.history.epochs = stored_scores(last, self.history.path)
        if self.goes_on_to(last.epoch + 1):
            self.history.epochs = {}
            return False
        return True

    def read_last_model(self) -> StartState:
        """The weights of a training that `is_trained`."""
        return from_file(str(self._last_model()), self._file_format)

    def find_start(self) -> StartState:
        """Reads the checkpoint that the training goes on from."""
        return find_training_start(self._job, self._file_format, repairs=self._writes)

    def restore_history(self, start: StartState) -> None:
        """Reads the score file, and fills its gaps from the checkpoint."""
        saved = None
        if start.manifest is not None:
            saved = kept_scores(start.manifest, str(start.path), self._file_format)
        self.history.restore(saved, start.finished_epochs, was_cut_off=start.lacks_epoch_end)

    # What is due.

    def goes_on_to(self, epoch: int) -> bool:
        """Whether to train this epoch, by `num_epochs` and by `early_stopping` on the scores of those before it."""
        return epoch <= self._job.general.num_epochs and self._has_patience(epoch - 1)

    def describe_end(self) -> str:
        """Why the training is over, for the log."""
        keys, num_epochs = self._job.scores, self._job.general.num_epochs
        if keys.best_score is None or self._has_patience(num_epochs):
            return f"All {num_epochs} epochs are trained."
        waited = epochs_without_gain(self.history.epochs, keys.best_score, num_epochs)
        return f"The training has ended by early_stopping: {keys.best_score.key} has not improved for {waited} epochs."

    def gets_checkpoint(self, epoch: int) -> bool:
        """Whether `save_interval` calls for a checkpoint of this epoch, or it may be the last."""
        may_be_last = epoch == self._job.general.num_epochs or not self._has_patience(epoch - 1, more_epochs=1)
        return may_be_last or epoch % self._job.saving.save_interval == 0

    def steps_call_for_save(self, step: int) -> bool:
        """Whether to save within the epoch, after `step` steps in all."""
        interval = self._job.saving.save_interval_steps
        return self.saves and interval > 0 and step % interval == 0

    def clock_calls_for_save(self) -> bool:
        """Whether to save within the epoch, as the last save is `save_interval_minutes` ago."""
        interval = 60 * self._job.saving.save_interval_minutes
        return self.saves and interval > 0 and time.monotonic() - self._saved_at >= interval

    def checkpoint_at(self, position: Position, *, ends_epoch: bool) -> Checkpoint | None:
        """The checkpoint to write now, or None if the training saves nothing."""
        if self.store is None or not self.saves:
            return None
        return self.store.checkpoint(position.epoch, None if ends_epoch else position.step)

    # Writing.

    def write_in_background(self) -> None:
        """From now on writes only begin when a method returns. Ask `newly_saved` for their fate, and `close`."""
        if self._writes and self.saves and self._job.saving.save_in_background:
            self._writer.start_thread()
            self._copy = self._file_format.new_copier()

    def reserve_copy(self, arrays: Any) -> None:
        """Has the writing thread get the memory for copies of these arrays, so that the first save need not."""
        if self._copy is not None:
            self._writer.submit(partial(self._copy.reserve, arrays))

    def save(self, checkpoint: Checkpoint, snapshot: Snapshot, position: Position) -> None:
        """Writes the checkpoint from `checkpoint_at`, and removes the saves within epochs that it replaces."""
        if self.store is None or not self._writes:
            raise ValueError("This manager does not write.")
        log.debug("Saving %s", checkpoint)
        contents = write_contents(checkpoint, snapshot, position)
        if self._copy is not None:
            self._writer.wait()  # So there is never more than one copy.
            contents = self._copy(contents)
        epochs = self.history.up_to(position.epoch)
        if not checkpoint.ends_epoch and not position.trained and position.epoch in epochs:
            epochs[position.epoch].error.clear()  # After a stop in `epoch_end`. Resuming would publish that score.
        scores = format_epochs(epochs)
        self._writer.submit(partial(self._write, self.store, checkpoint, contents, position.step, scores))
        if checkpoint.ends_epoch:
            self.history.write()
        self._saved_at = time.monotonic()

    def finish_epoch(self, epoch: int, *, saved: bool) -> None:
        """Prunes, once the epoch is scored and, if it is `saved`, `save` has been called. Safe to repeat."""
        if self._job.scores.best_score is not None:
            require_score(self.history.epochs, self._job.scores.best_score)
        if self._pruner is not None and self._writes:
            epochs = self.history.up_to(epoch)
            is_last = not self.goes_on_to(epoch + 1)
            self._writer.submit(partial(self._pruner.finish_epoch, epoch, epochs, saved=saved, is_last=is_last))

    def wait(self) -> None:
        """Returns when everything is on the disk, or raises the error of a write."""
        self._writer.wait()

    def newly_saved(self) -> list[str]:
        """The saves that have reached the disk since the last call. Raises the error of a write that has failed."""
        self._writer.raise_failure()
        return [self._on_disk.popleft() for _ in range(len(self._on_disk))]

    def close(self) -> None:
        """Waits for the writes in the background, and frees their thread and their copy."""
        self._copy = None
        self._writer.close()

    def _last_model(self) -> Checkpoint | None:
        if self.store is None:
            return None
        last_epoch = self._job.general.num_epochs
        return max((model for model in self.store.models() if model.epoch <= last_epoch), default=None)

    def _write(self, store: CheckpointStore, checkpoint: Checkpoint, contents: Any, step: int, scores: str) -> None:
        checkpoint.save(contents, step, scores)
        store.drop_partials(checkpoint, keep_fallback=True)
        self._on_disk.append(str(checkpoint))

    def _awaits_checkpoint(self, epoch: int) -> bool:
        return self.saves and self.gets_checkpoint(epoch)

    def _has_patience(self, last_epoch: int, more_epochs: int = 0) -> bool:
        """Whether `early_stopping` goes on after `last_epoch`, and after `more_epochs` that bring no gain."""
        keys = self._job.scores
        if keys.early_stopping is None or keys.best_score is None:
            return True
        waited = epochs_without_gain(self.history.epochs, keys.best_score, last_epoch)
        return waited + more_epochs < keys.early_stopping.patience
