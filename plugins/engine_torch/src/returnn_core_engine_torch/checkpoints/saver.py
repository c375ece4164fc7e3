"""When a training saves, what goes into the files, and what is removed afterwards."""

import functools
import time
from importlib import metadata
from typing import Any

import torch

from returnn_core import Config, UserError
from returnn_core.kit import examples, log
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.cleanup import Retention, remove_units
from returnn_core_engine_torch.checkpoints.origin import PARTIAL_FORMAT, PARTIAL_VERSION
from returnn_core_engine_torch.checkpoints.store import Store
from returnn_core_engine_torch.checkpoints.unit import MODEL, OPTIMIZER, PARTIAL, WRITER, Unit
from returnn_core_engine_torch.distributed.team import Snapshot
from returnn_core_engine_torch.optimization.updater import Updater
from returnn_core_engine_torch.progress import Progress
from returnn_core_engine_torch.runner import Runner
from returnn_core_engine_torch.scores.history import History


@functools.cache
def engine_version() -> str:
    return f"{WRITER} {metadata.version('returnn-core-engine-torch')}"


class Saver:
    """Without a store it saves nothing. All ranks take part in a save, and their leader writes it."""

    def __init__(self, config: Config, store: Store | None, runner: Runner, updater: Updater, history: History) -> None:
        self._store, self._runner, self._updater, self._history = store, runner, updater, history
        self._every_epochs = settings.count(config, "save_interval", 1)
        self._every_steps = settings.count(config, "save_interval_steps", 0, least=0)
        self._every_seconds = 60 * settings.amount(config, "save_interval_minutes", 30)
        self._retention = Retention.from_config(config)
        self._keeps_optimizers = config.is_true("apply_cleanup_old_models_to_optim_states")
        self._saved_at = time.monotonic()
        self._non_finite_by_design = self._non_finite()  # Such as masks of minus infinity.

    def steps_call_for_save(self, step: int) -> bool:
        """Whether to save within the epoch, after `step` steps in all."""
        return bool(self._store and self._every_steps) and step % self._every_steps == 0

    def clock_calls_for_save(self) -> bool:
        return bool(self._store and self._every_seconds) and time.monotonic() - self._saved_at >= self._every_seconds

    def gets_checkpoint(self, epoch: int, last_epoch: int) -> bool:
        return epoch % self._every_epochs == 0 or epoch == last_epoch

    def save_epoch(self, progress: Progress) -> None:
        if self._store is not None:
            self._save(self._store, self._store.unit(progress.epoch), progress)

    def save_within_epoch(self, progress: Progress) -> None:
        if self._store is not None:
            self._save(self._store, self._store.unit(progress.epoch, progress.step), progress)

    def finish_epoch(self, epoch: int, saved: bool) -> None:
        """Prunes, once the epoch's checkpoint is committed and its scores are known. Safe to repeat."""
        if self._store is None or not self._runner.team.is_leader:
            return
        unit = self._store.unit(epoch)
        if saved:
            self._store.drop_partials(unit)
            if not self._keeps_optimizers:
                self._store.unit(epoch - 2).remove(OPTIMIZER)
        if self._retention:
            models = [model for model in self._store.models() if model.epoch <= epoch]
            remove_units(self._retention.needless(models, self._history.epochs))
        if saved:
            unit.mark_finished(self._history.text(epoch))

    def _save(self, store: Store, unit: Unit, progress: Progress) -> None:
        """A rank with unsound weights fails before it has handed in its part, so nothing is written."""
        if poisoned := sorted(self._non_finite() - self._non_finite_by_design):
            raise UserError(
                f"After step {progress.step - 1} the weights {examples(poisoned)} are not finite, so {unit} is not "
                "saved. Lower the learning rate, clip gradients, or set num_allowed_consec_invalid_gradient_steps."
            )
        team, updater = self._runner.team, self._updater
        position = None if unit.ends_epoch else progress.state() | {"accumulation": updater.accumulation()}
        own = Snapshot(self._runner.model.state_dict(), updater.state(), progress.step, position)
        if (snapshot := team.collect(own)) is not None:
            contents = self._contents(snapshot, progress.epoch)
            writers = {ending: functools.partial(torch.save, content) for ending, content in contents.items()}
            log.debug("Saving %s", unit)
            unit.save(writers, progress.step, self._history.text(progress.epoch))
            store.drop_partials(unit)
        path = team.from_leader(str(unit))  # No rank goes on, or exits, before the save is on the disk.
        self._saved_at = time.monotonic()
        for observer in self._runner.observers:
            observer.checkpoint_saved(path)

    def _contents(self, snapshot: Snapshot, epoch: int) -> dict[str, Any]:
        """By the files' endings."""
        facts = {
            "epoch": epoch,
            "step": snapshot.step,
            "effective_learning_rate": self._updater.learning_rate,
            "returnn_version": engine_version(),
        }
        if snapshot.progress is None:
            return {MODEL: {"model": snapshot.weights, **facts}, OPTIMIZER: snapshot.optimizer | facts}
        content = {
            "format": PARTIAL_FORMAT,
            "version": PARTIAL_VERSION,
            "model": snapshot.weights,
            "optimizer": snapshot.optimizer,
            "progress": snapshot.progress,
            "get_model": self._runner.model_arguments,
        }
        return {PARTIAL: content | facts}

    def _non_finite(self) -> set[str]:
        model = self._runner.model
        tests = [(torch.isfinite, model.named_parameters()), (lambda buffer: ~buffer.isnan(), model.named_buffers())]
        return {
            name
            for is_sound, tensors in tests
            for name, tensor in tensors
            if _is_dense_float(tensor) and not is_sound(_own_part(tensor.detach())).all()
        }


def _own_part(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def _is_dense_float(tensor: torch.Tensor) -> bool:
    plain = tensor.layout == torch.strided and not torch.nn.parameter.is_lazy(tensor)
    return plain and tensor.is_floating_point() and tensor.element_size() > 1
