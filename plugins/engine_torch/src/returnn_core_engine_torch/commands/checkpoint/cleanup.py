"""`checkpoint cleanup`: the rules of `cleanup_old_models`, applied from outside a training."""

import argparse
from collections.abc import Sequence
from contextlib import nullcontext

import attrs

from returnn_core import UserError
from returnn_core.kit import examples, misspelt_keys
from returnn_core_engine_torch.checkpoints.cleanup import Retention
from returnn_core_engine_torch.checkpoints.unit import Unit
from returnn_core_engine_torch.commands.checkpoint.show import size_of
from returnn_core_engine_torch.commands.checkpoint.target import SingleFile, Training
from returnn_core_engine_torch.commands.checkpoint.verify import problems_of
from returnn_core_engine_torch.commands.output import print_json
from returnn_core_engine_torch.process.lock import checkpoint_lock
from returnn_core_engine_torch.scores.score_file import Epochs, parse_epochs, read_epochs


def cleanup(target: Training | SingleFile, options: argparse.Namespace) -> int:
    if isinstance(target, SingleFile):
        raise UserError(f"{target.path} is one checkpoint. Name a config, a folder of checkpoints or their prefix.")
    retention = _retention(target, options)
    with nullcontext() if options.dry_run else checkpoint_lock(target.store.prefix):
        models = target.store.models()
        needs_scores = retention.keep_best_n and len(models) > max(retention.keep_last_n, retention.keep_best_n)
        needless = retention.needless(models, _scores(target, models, options.scores) if needs_scores else {})
        resumable = [unit for unit in models if unit.is_whole()][-1:]
        needless = [unit for unit in needless if unit not in resumable]
        kept = [unit for unit in models if unit not in needless]
        if needless and (problems := [problem for unit in kept for problem in problems_of(unit)]):
            raise UserError(
                f"Nothing is removed, as checkpoints that would stay are damaged: {' '.join(problems)} "
                "Restore or delete those first."
            )
        size = sum(map(size_of if options.dry_run else _remove, needless))
    stay, go = [unit.epoch for unit in kept], [unit.epoch for unit in needless]
    if options.json:
        print_json({"dry_run": options.dry_run, "kept": stay, "removed": go, "bytes": size})
    elif go:
        verb = "Would remove" if options.dry_run else "Removed"
        print(f"{verb} the epochs {examples(go, len(go))} ({size / 1e6:,.1f} MB).")
        print(f"The epochs {examples(stay, len(stay))} stay.")
    else:
        print(f"All {len(stay)} checkpoints stay.")
    return 0


def _retention(training: Training, options: argparse.Namespace) -> Retention:
    for key, known in misspelt_keys(training.config).items():
        if known == "cleanup_old_models":  # The default rules would remove what the config means to keep.
            raise UserError(f"Nothing reads the config key {key!r}. Did you mean {known!r}?")
    flags = {"keep_last_n": options.keep_last, "keep_best_n": options.keep_best, "keep": options.keep}
    given = {name: value for name, value in flags.items() if value is not None}
    return attrs.evolve(Retention.from_config(training.config) or Retention(), **given)


def _scores(training: Training, models: Sequence[Unit], path: str | None) -> Epochs:
    epochs: Epochs = {}
    if path := path or training.config.value("learning_rate_file", None):
        epochs = read_epochs(path)
    elif manifest := models[-1].manifest():
        epochs = parse_epochs(manifest.scores, str(models[-1]))
    # The newest model is saved before it is scored, and stays anyway.
    if unscored := [unit.epoch for unit in models[:-1] if unit.epoch not in epochs or not epochs[unit.epoch].scores]:
        raise UserError(
            f"{path or training.store.prefix} has no scores for the epochs {examples(unscored, 10)}, so the best "
            "cannot be told. Name the run's score file with --scores, or pass --keep-best 0."
        )
    return epochs


def _remove(unit: Unit) -> int:
    try:
        return unit.remove()
    except OSError as error:
        raise UserError(f"Cannot remove {error.filename}: {error.strerror}. Check its permissions.") from None
