"""What becomes of the older files once an epoch is saved and scored."""

from collections.abc import Sequence

from returnn_core_training.checkpoints import Checkpoint, CheckpointStore, needless_checkpoints
from returnn_core_training.checkpoints.best import best_among, link_best
from returnn_core_training.checkpoints.cleanup import remove_checkpoints
from returnn_core_training.checkpoints.kept_scores import ManifestShortener
from returnn_core_training.job import Job
from returnn_core_training.scores import Epochs, format_epochs

_RESUMABLE = 2  # The newest checkpoint, and one to fall back to if that is damaged.


class Pruner:
    def __init__(self, job: Job, store: CheckpointStore) -> None:
        self._saving = job.saving
        self._best_score = job.scores.best_score
        self._store = store
        self._shortener = ManifestShortener()

    def finish_epoch(self, epoch: int, epochs: Epochs, *, saved: bool, is_last: bool) -> None:
        """`epochs` has the scores up to `epoch`. Safe to repeat, so the manifest's mark comes last."""
        models = [model for model in self._store.models() if model.epoch <= epoch]
        self._link_best(models, epochs)  # Before pruning removes the link's earlier target.
        if saved:
            self._store.drop_partials(self._store.checkpoint(epoch), keep_fallback=not is_last)
            self._drop_old_optimizer(models)
        needless = self._needless(models, epochs, is_last)
        remove_checkpoints(needless)
        if saved:
            self._drop_optimizer_before_the_last(models, epoch)
            self._shortener.shorten([model for model in models[:-1] if model not in needless], epochs)
            self._store.checkpoint(epoch).mark_finished(format_epochs(epochs))

    def _link_best(self, models: Sequence[Checkpoint], epochs: Epochs) -> None:
        if self._best_score is None:
            return
        best = best_among(models, epochs, self._best_score)
        if best is not None:
            link_best(self._store.prefix, best)

    def _drop_old_optimizer(self, models: Sequence[Checkpoint]) -> None:
        # At longer intervals RETURNN keeps them all, and people resume from any of them.
        if self._saving.apply_cleanup_old_models_to_optim_states or self._saving.save_interval > 2:
            return
        if len(models) > _RESUMABLE:
            models[-_RESUMABLE - 1].remove(self._store.file_format.optimizer_ending)

    def _drop_optimizer_before_the_last(self, models: Sequence[Checkpoint], epoch: int) -> None:
        """RETURNN drops that of epoch - 2, which at longer intervals only a last epoch finds. One has to stay."""
        if self._saving.apply_cleanup_old_models_to_optim_states or self._saving.save_interval <= 2:
            return
        if any(model.epoch < epoch - 2 and model.is_whole() for model in models):
            self._store.checkpoint(epoch - 2).remove(self._store.file_format.optimizer_ending)

    def _needless(self, models: Sequence[Checkpoint], epochs: Epochs, is_last: bool) -> list[Checkpoint]:
        retention = self._saving.cleanup_old_models
        if retention is None:
            return []
        needless = needless_checkpoints(models, epochs, retention, self._best_score)
        if is_last:
            return needless
        return [model for model in needless if model not in models[-_RESUMABLE:]]
