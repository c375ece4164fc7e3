"""The rates and scores of all epochs, kept in step with the score file and repaired from checkpoints."""

import os
from collections.abc import Mapping
from typing import Any

from returnn_core import Config, UserError
from returnn_core.kit import atomic_file, examples, log
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.store import set_aside
from returnn_core_engine_torch.scores.score_file import META, EpochData, Epochs, format_epochs, read_epochs


class History:
    def __init__(self, config: Config, *, writes: bool = True) -> None:
        self.path = config.value("learning_rate_file", None) or None
        self.epochs: Epochs = {}
        self._writes = writes and not config.is_true("dry_run")
        self._prefixes = settings.mapping(config.typed_value("score_prefixes"), "score_prefixes")

    def restore(self, saved: Epochs | None, last_trained: int) -> None:
        """Reads the file. What it lacks comes from `saved`, the history in the checkpoint that is resumed."""
        problem = self._read()
        lost = [epoch for epoch, data in sorted((saved or {}).items()) if self._fill_in(epoch, data)]
        if self.path is None:
            return
        if last_trained and saved is None and not self.has_scores(last_trained, "train"):
            raise UserError(
                f"{problem or f'{self.path} has no train score for epoch {last_trained}.'} The checkpoint of epoch "
                f"{last_trained} has no manifest to rebuild the scores from. Restore the file, or take the weights "
                "alone with import_model_train_epoch1 and a new place for 'model'."
            )
        if problem and os.path.isfile(self.path) and self._writes:
            log.warning("%s The file is now %s.", problem, set_aside(self.path))
        if lost:
            log.warning("Rebuilt the epochs %s of %s from the checkpoint.", examples(lost, 10), self.path)
            self.write()

    def has_scores(self, epoch: int, dataset_name: str) -> bool:
        return any(key.startswith(self.prefix(dataset_name)) for key in self.scores(epoch))

    def scores(self, epoch: int) -> dict[str, float]:
        return self.epochs[epoch].scores if epoch in self.epochs else {}

    def prefix(self, dataset_name: str) -> str:
        return str(self._prefixes.get(dataset_name, f"{dataset_name}_loss_"))

    def record(
        self, epoch: int, dataset_name: str, scores: Mapping[str, float], meta: Mapping[str, Any] | None = None
    ) -> None:
        error = self.epochs.setdefault(epoch, EpochData(None)).error
        error.update({self.prefix(dataset_name) + name: value for name, value in scores.items()})
        error.update({META + name: value for name, value in (meta or {}).items()})
        self.write()

    def text(self, last_epoch: int) -> str:
        """What a checkpoint keeps."""
        return format_epochs({epoch: data for epoch, data in self.epochs.items() if epoch <= last_epoch})

    def write(self) -> None:
        if self.path is None or not self._writes:
            return
        try:
            with atomic_file(self.path, ".new_tmp") as temporary, open(temporary, "w", encoding="utf-8") as file:
                file.write(format_epochs(self.epochs))
        except OSError as error:
            raise UserError(
                f"Cannot write {self.path}: {error.strerror}. Its last version is intact. Make room and run again."
            ) from None

    def _read(self) -> str | None:
        """Says what is wrong with the file, if anything."""
        if self.path is None or not os.path.exists(self.path):
            return f"{self.path} does not exist."
        if not os.path.isfile(self.path):
            raise UserError(f"learning_rate_file is {self.path}, which is not a regular file. Name a file.")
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
