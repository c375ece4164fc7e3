"""`cleanup_old_models`: which checkpoints stay."""

import math
from collections.abc import Sequence

from returnn_core.kit import examples, log
from returnn_core_training.checkpoints.checkpoint import Checkpoint
from returnn_core_training.job import BestScore, Retention
from returnn_core_training.scores import EpochData, Epochs, best_epochs, require_score


def needless_checkpoints(
    models: Sequence[Checkpoint], epochs: Epochs, retention: Retention, best_score: BestScore | None = None
) -> list[Checkpoint]:
    """Those of `models`, which are in order, that no rule keeps. `epochs` has their scores."""
    if len(models) <= max(retention.keep_last_n, retention.keep_best_n):
        return []
    existing = [checkpoint.epoch for checkpoint in models]
    kept = set(existing[-retention.keep_last_n :])
    if retention.keep is None:
        kept.update(_milestones(existing[-1]))
    else:
        kept.update(retention.keep)

    if best_score is None:
        kept.update(_best_by_any_score(existing, epochs, retention.keep_best_n))
    else:
        require_score(epochs, best_score)
        ranking = best_epochs({epoch: epochs[epoch] for epoch in existing if epoch in epochs}, best_score)
        kept.update(ranking[: max(retention.keep_best_n, 1)])
    return [checkpoint for checkpoint in models if checkpoint.epoch not in kept]


def _best_by_any_score(existing: Sequence[int], epochs: Epochs, count: int) -> set[int]:
    best = set()
    scores = {epoch: epochs.get(epoch, EpochData(None)).scores for epoch in existing}
    for name in {name for own in scores.values() for name in own}:
        ranking = _ranking({epoch: own.get(name) for epoch, own in scores.items()})
        best.update(ranking[:count])
    return best


def _ranking(values: dict[int, float | None]) -> list[int]:
    """The epochs from best to worst, without those whose score is not finite. Empty for a constant score."""
    seen = {value for value in values.values() if value is not None}
    finite = [value for value in seen if math.isfinite(value)]
    if len(seen) < 2 or not finite:
        return []
    filled = {epoch: max(finite) if value is None else value for epoch, value in values.items()}
    return [epoch for _, epoch in sorted((value, epoch) for epoch, value in filled.items() if math.isfinite(value))]


def _milestones(newest: int) -> set[int]:
    """Every n-th epoch, and a series that doubles. Both thin out as the training gets longer."""
    if newest <= 10:
        every, first_doubled = 4, 5
    elif newest <= 50:
        every, first_doubled = 20, 5
    elif newest <= 100:
        every, first_doubled = 40, 10
    else:
        every, first_doubled = 80 << (newest // 240).bit_length(), 20
    doubled = {first_doubled << n for n in range(newest.bit_length())}
    return doubled | set(range(every, newest + 1, every))


def remove_checkpoints(checkpoints: Sequence[Checkpoint]) -> None:
    if checkpoints:
        freed = sum(checkpoint.remove() for checkpoint in checkpoints)
        removed = "checkpoint of epoch" if len(checkpoints) == 1 else "checkpoints of the epochs"
        log.info("Removed the %s %s (%.1f MB).", removed, list_epochs(checkpoints), freed / 1e6)


def list_epochs(checkpoints: Sequence[Checkpoint]) -> str:
    return examples([checkpoint.epoch for checkpoint in checkpoints], 1000)
