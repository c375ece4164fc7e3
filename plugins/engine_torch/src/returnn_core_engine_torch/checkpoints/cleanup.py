"""`cleanup_old_models`: which checkpoints stay. Needs no torch."""

import math
from collections.abc import Iterable, Sequence

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import check_options, examples, log
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.store import Store
from returnn_core_engine_torch.checkpoints.unit import Unit
from returnn_core_engine_torch.process.lock import checkpoint_lock
from returnn_core_engine_torch.scores.score_file import Epochs, parse_epochs, read_epochs


@attrs.frozen
class Retention:
    keep_last_n: int = 2
    keep_best_n: int = 4
    keep: Iterable[int] | None = None

    def __attrs_post_init__(self) -> None:
        settings.whole_number(self.keep_last_n, "keep_last_n of cleanup_old_models", 1)
        settings.whole_number(self.keep_best_n, "keep_best_n of cleanup_old_models", 0)
        for epoch in self.keep or ():
            settings.whole_number(epoch, "An epoch in 'keep' of cleanup_old_models", -1)

    @classmethod
    def from_config(cls, config: Config) -> "Retention | None":
        if not config.is_true("cleanup_old_models"):
            return None
        given = config.typed_value("cleanup_old_models")
        options = {} if isinstance(given, int) else settings.mapping(given, "cleanup_old_models")
        check_options(cls, options, "cleanup_old_models")
        if (keep := options.get("keep")) is not None:
            options["keep"] = list(keep) if isinstance(keep, Iterable) else [keep]
        return cls(**options)

    def needless(self, models: Sequence[Unit], epochs: Epochs) -> list[Unit]:
        """Those of `models`, which are in order, that no rule keeps."""
        if len(models) <= max(self.keep_last_n, self.keep_best_n):
            return []
        existing = [unit.epoch for unit in models]
        kept = {*existing[-self.keep_last_n :], *(_milestones(existing[-1]) if self.keep is None else self.keep)}
        scores = {epoch: epochs[epoch].scores if epoch in epochs else {} for epoch in existing}
        for key in {key for values in scores.values() for key in values}:
            kept.update(_ranking({epoch: values.get(key) for epoch, values in scores.items()})[: self.keep_best_n])
        return [unit for unit in models if unit.epoch not in kept]


def _ranking(values: dict[int, float | None]) -> list[int]:
    """The epochs from best to worst, without those whose score is not finite. Empty for a constant score."""
    seen = {value for value in values.values() if value is not None}
    finite = [value for value in seen if math.isfinite(value)]
    if len(seen) < 2 or not finite:
        return []
    filled = {epoch: max(finite) if value is None else value for epoch, value in values.items()}
    return [epoch for _, epoch in sorted((value, epoch) for epoch, value in filled.items() if math.isfinite(value))]


def _milestones(newest: int) -> set[int]:
    sparsest = (80 << (newest // 240).bit_length(), 20)
    every, doubling = (4, 5) if newest <= 10 else (20, 5) if newest <= 50 else (40, 10) if newest <= 100 else sparsest
    return {*range(every, newest + 1, every), *(doubling << n for n in range(newest.bit_length()))}


def remove_units(units: Sequence[Unit]) -> None:
    if units:
        freed = sum(unit.remove() for unit in units)
        log.info("Removed the checkpoints of the epochs %s (%.1f MB).", _epochs(units), freed / 1e6)


def clean_up_after_asking(config: Config) -> None:
    """The task `cleanup_old_models`."""
    settings.required(config, "model", "the prefix of the checkpoints")
    store = Store(config.value("model", ""))
    with checkpoint_lock(store.prefix):
        models = store.models()
        needless = (Retention.from_config(config) or Retention()).needless(models, _stored_scores(config, models))
        if not needless:
            log.info("All %d checkpoints stay.", len(models))
        elif config.is_true("dry_run"):
            log.info("The checkpoints of the epochs %s would be removed.", _epochs(needless))
        elif _confirmed(f"Remove the checkpoints of the epochs {_epochs(needless)}? [y/N] "):
            remove_units(needless)


def _stored_scores(config: Config, models: Sequence[Unit]) -> Epochs:
    if not models:
        return {}
    if path := config.value("learning_rate_file", None):
        return read_epochs(path)
    if (manifest := models[-1].manifest()) is None:
        raise UserError("Without scores the best checkpoints cannot be told. Set learning_rate_file.")
    return parse_epochs(manifest.scores, str(models[-1]))


def _confirmed(question: str) -> bool:
    try:
        return input(question).strip().lower() in ("y", "yes")
    except EOFError:
        raise UserError(
            "Nothing was removed, as no answer came. Run this task in a terminal, or pipe 'y' to it."
        ) from None


def _epochs(units: Sequence[Unit]) -> str:
    return examples([unit.epoch for unit in units], 1000)
