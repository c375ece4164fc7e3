"""`checkpoint cleanup`: the rules of `cleanup_old_models`, applied from outside a training."""

import argparse
from collections.abc import Sequence
from contextlib import nullcontext

import attrs

from returnn_core import UserError
from returnn_core.kit import examples, misspelt_keys
from returnn_core_engine_torch.commands.checkpoint.show import size_of
from returnn_core_engine_torch.commands.checkpoint.target import SingleFile, TrainingFiles
from returnn_core_engine_torch.commands.checkpoint.verify import problems_of
from returnn_core_training.checkpoints import Checkpoint, needless_checkpoints, stored_scores
from returnn_core_training.job import Retention, SavingKeys, ScoreKeys
from returnn_core_training.output import print_json
from returnn_core_training.process import checkpoint_lock
from returnn_core_training.scores import Epochs, read_epochs


def cleanup(target: TrainingFiles | SingleFile, options: argparse.Namespace) -> int:
    if isinstance(target, SingleFile):
        raise UserError(f"{target.path} is one checkpoint. Name a config, a folder of checkpoints or their prefix.")
    retention = _retention(target, options)
    best_score = ScoreKeys.parse(target.config, "cleanup_old_models").best_score
    with nullcontext() if options.dry_run else checkpoint_lock(target.store.prefix):
        models = target.store.models()
        needs_scores = (retention.keep_best_n or best_score) and len(models) > max(
            retention.keep_last_n, retention.keep_best_n
        )
        scores = _scores(target, models, options.scores) if needs_scores else {}
        needless = needless_checkpoints(models, scores, retention, best_score)
        resumable = [checkpoint for checkpoint in models if checkpoint.is_whole()][-1:]
        needless = [checkpoint for checkpoint in needless if checkpoint not in resumable]
        kept = [checkpoint for checkpoint in models if checkpoint not in needless]
        if needless:
            _require_sound(kept)
        size = sum(map(size_of if options.dry_run else _remove, needless))
    stay, go = [checkpoint.epoch for checkpoint in kept], [checkpoint.epoch for checkpoint in needless]
    if options.json:
        print_json({"dry_run": options.dry_run, "kept": stay, "removed": go, "bytes": size})
    elif go:
        verb = "Would remove" if options.dry_run else "Removed"
        print(f"{verb} the epochs {examples(go, len(go))} ({size / 1e6:,.1f} MB).")
        print(f"The epochs {examples(stay, len(stay))} stay.")
    else:
        print(f"All {len(stay)} checkpoints stay.")
    return 0


def _require_sound(kept: Sequence[Checkpoint]) -> None:
    problems = [problem for checkpoint in kept for problem in problems_of(checkpoint)]
    if problems:
        raise UserError(
            f"Nothing is removed, as checkpoints that would stay are damaged: {' '.join(problems)} "
            "Restore or delete those first."
        )


def _retention(training: TrainingFiles, options: argparse.Namespace) -> Retention:
    for key, known in misspelt_keys(training.config).items():
        if known == "cleanup_old_models":  # The default rules would remove what the config means to keep.
            raise UserError(f"Nothing reads the config key {key!r}. Did you mean {known!r}?")
    flags = {"keep_last_n": options.keep_last, "keep_best_n": options.keep_best, "keep": options.keep}
    given = {name: value for name, value in flags.items() if value is not None}
    configured = SavingKeys.parse(training.config, "cleanup_old_models").cleanup_old_models
    return attrs.evolve(configured or Retention(), **given)


def _scores(training: TrainingFiles, models: Sequence[Checkpoint], path: str | None) -> Epochs:
    path = path or training.score_file
    epochs = read_epochs(path) if path else stored_scores(models[-1], None)
    # The newest model is saved before it is scored, and stays anyway.
    scored = {epoch for epoch, data in epochs.items() if data.scores}
    unscored = [checkpoint.epoch for checkpoint in models[:-1] if checkpoint.epoch not in scored]
    if unscored:
        raise UserError(
            f"{path or training.store.prefix} has no scores for the epochs {examples(unscored, 10)}, so the best "
            "cannot be told. Name the run's score file with --scores, or pass --keep-best 0."
        )
    return epochs


def _remove(checkpoint: Checkpoint) -> int:
    try:
        return checkpoint.remove()
    except OSError as error:
        raise UserError(f"Cannot remove {error.filename}: {error.strerror}. Check its permissions.") from None
