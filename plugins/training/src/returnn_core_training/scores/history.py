"""The rates and scores of all epochs, kept in step with the score file and repaired from checkpoints."""

import operator
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from returnn_core import UserError
from returnn_core.kit import atomic_file, examples, log
from returnn_core_training.damage import set_aside
from returnn_core_training.job import ScoreKeys
from returnn_core_training.scores.score_file import (
    HIGHER_IS_BETTER,
    MAX_SCORE_FILE_BYTES,
    META,
    EpochData,
    Epochs,
    format_epochs,
    read_epochs,
)


class History:
    """The rates and scores of a training. With `writes`, each new score goes to the score file through `submit`.

    The train score of an epoch that `awaits_checkpoint` waits for `write`, as job managers look for that checkpoint as
    soon as they read it.
    """

    def __init__(
        self,
        keys: ScoreKeys,
        *,
        writes: bool,
        submit: Callable[[Callable[[], None]], None] = operator.call,
        awaits_checkpoint: Callable[[int], bool] = lambda epoch: False,
    ) -> None:
        self.path = keys.learning_rate_file
        self.epochs: Epochs = {}
        self._keys = keys
        self._writes = writes
        self._submit = submit
        self._awaits_checkpoint = awaits_checkpoint

    def restore(self, saved: Epochs | None, last_trained: int, *, was_cut_off: bool = False) -> None:
        """Reads the file. What it lacks comes from `saved`, the history in the checkpoint that is resumed.

        A run that `was_cut_off` after that checkpoint may not have come to write its score, which is no damage.
        """
        problem = self._read()
        lost = []
        for epoch, data in sorted((saved or {}).items()):
            if self._fill_in(epoch, data):
                lost.append(epoch)
        if self.path is None:
            return
        if last_trained and saved is None and not self.has_scores(last_trained, "train"):
            problem = problem or f"{self.path} has no train score for epoch {last_trained}."
            raise UserError(
                f"{problem} The checkpoint of epoch "
                f"{last_trained} has no manifest to rebuild the scores from. Restore the file, or take the weights "
                "alone with import_model_train_epoch1 and a new place for 'model'."
            )
        if problem and os.path.isfile(self.path) and self._writes:
            log.warning("%s The file is now %s.", problem, set_aside(self.path))
        is_expected = was_cut_off and lost == [last_trained]
        if lost and not is_expected:
            log.warning("Rebuilt the epochs %s of %s from the checkpoint.", examples(lost, 10), self.path)
        if lost:
            self.write()

    def has_scores(self, epoch: int, dataset_name: str) -> bool:
        """Whether the dataset has been scored in that epoch."""
        return any(key.startswith(self._keys.prefix(dataset_name)) for key in self.scores(epoch))

    def scores(self, epoch: int) -> dict[str, float]:
        """The scores of an epoch, named as in the score file."""
        if epoch in self.epochs:
            return self.epochs[epoch].scores
        return {}

    def all_scores(self) -> dict[int, dict[str, float]]:
        """Those of each epoch that has any."""
        return {epoch: data.scores for epoch, data in sorted(self.epochs.items()) if data.scores}

    def begin_epoch(self, epoch: int, base_rate: float) -> None:
        """Enters the epoch's rate, and forgets the scores of an earlier attempt at it."""
        self.epochs[epoch] = EpochData(base_rate)

    def record(
        self, epoch: int, dataset_name: str, scores: Mapping[str, float], meta: Mapping[str, Any] | None = None
    ) -> None:
        """Enters the scores of a pass, by loss name, and writes the file."""
        error = self.epochs.setdefault(epoch, EpochData(None)).error
        error.update({self._keys.prefix(dataset_name) + name: value for name, value in scores.items()})
        error.update({META + name: value for name, value in (meta or {}).items()})
        best_score = self._keys.best_score
        if best_score is not None and best_score.mode == "max":
            error[HIGHER_IS_BETTER] = best_score.key
        if dataset_name != "train" or not self._awaits_checkpoint(epoch):
            self.write()

    def up_to(self, last_epoch: int) -> Epochs:
        """A copy of the entries, which later scores leave as it is."""
        kept = {epoch: data for epoch, data in self.epochs.items() if epoch <= last_epoch}
        return {epoch: EpochData(data.learning_rate, dict(data.error)) for epoch, data in kept.items()}

    def write(self) -> None:
        """Replaces the file with the entries as they are now."""
        if self.path is not None and self._writes:
            self._submit(partial(_replace_file, self.path, format_epochs(self.epochs)))

    def _read(self) -> str | None:
        """Says what is wrong with the file, if anything."""
        if self.path is None or not os.path.exists(self.path):
            return f"{self.path} does not exist."
        if not os.path.isfile(self.path):
            raise UserError(f"learning_rate_file is {self.path}, which is not a regular file. Name a file.")
        if os.path.getsize(self.path) > MAX_SCORE_FILE_BYTES:  # It is some other file, so it is not set aside.
            raise UserError(
                f"learning_rate_file is {self.path}, which holds more than the limit of {MAX_SCORE_FILE_BYTES:,} "
                "bytes for a score file. Name another file, or move this one away."
            )
        try:
            self.epochs = read_epochs(self.path)
        except UserError as error:
            return str(error)
        return None

    def _fill_in(self, epoch: int, saved: EpochData) -> bool:
        known = self.epochs.get(epoch)
        if known is not None and (known.scores or not saved.scores):
            missing = {key: value for key, value in saved.scores.items() if key not in known.error}
            known.error.update(missing)
            return bool(missing)
        self.epochs[epoch] = saved
        return bool(saved.scores)  # An epoch that has only begun is not in the file yet.


def _replace_file(path: str, text: str) -> None:
    try:
        with atomic_file(path, ".new_tmp") as temporary, open(temporary, "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Its last version is intact. Make room and run again."
        ) from None
