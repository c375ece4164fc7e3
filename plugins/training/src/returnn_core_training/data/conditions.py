"""What an epoch's batches and random draws depend on, so that resuming within it can say what has changed."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from returnn_core.kit import Epoch, IndexedEpoch, log
from returnn_core_training.job import Job


def conditions(job: Job, epoch: Epoch) -> dict[str, str]:
    """What the batches of a training epoch depend on. The names are stored in saves, so they must not change."""
    batching = job.batches.training
    limits = {name: getattr(batching, name) for name in ("batch_size", "max_seqs", "max_seq_length", "min_seq_length")}
    return {
        "the number of sequences": str(epoch.size),
        "the order of the sequences": _order_digest(epoch),
        "the data's seed": str(epoch.dataset.options.seed(epoch.number)),
        "random_seed": str(job.general.random_seed),
        "chunking": repr(batching.chunking),
        "torch_batching": repr(batching.buckets),
        "online_shuffle_batches": str(batching.shuffle_buffer),
        **{name: "a function" if callable(limit) else repr(limit) for name, limit in limits.items()},
    }


def warn_of_changes(saved: Mapping[str, str], present: Mapping[str, str], epoch: int) -> None:
    """Warns if the `conditions` of a save within `epoch` differ from the present ones."""
    changes = []
    for name, old in saved.items():
        if present.get(name, old) != old:
            changes.append(f"{name} from {old} to {present[name]}")
    if changes:
        log.warning(
            "Changed since the save within epoch %d: %s. Training goes on at the saved position, but differs from an "
            "unbroken run. With other data or another order, this epoch may repeat or miss sequences.",
            epoch,
            "; ".join(changes),
        )


def warn_of_other_data(changes: Sequence[str], epoch: Epoch, seqs_done: int) -> None:
    """Warns of `ShardedData.changes`, and says what they do to `epoch`, of which `seqs_done` sequences are trained."""
    if not changes:
        return
    effects = []
    if seqs_done:
        effects.append(
            f"Epoch {epoch.number} goes on after its first {seqs_done} sequences: up to so many of those may come "
            "again, and as many others be missed."
        )
    per_pass = epoch.dataset.epochs_per_pass or 1
    if per_pass > 1:
        last = epoch.number + -epoch.number % per_pass
        effects.append(
            f"The present pass over the data, up to epoch {last}, may repeat sequences of its earlier epochs and "
            "miss as many others."
        )
    effects.append("To avoid that, stop the run and undo the change.")
    log.warning("The training data differs from that of the save: %s. %s", "; ".join(changes), " ".join(effects))


def _order_digest(epoch: Epoch) -> str:
    """From indices alone, as nothing may be read for it."""
    if not isinstance(epoch, IndexedEpoch) or epoch.indices is None:
        return "unknown"
    return "#" + hashlib.sha256(np.ascontiguousarray(epoch.indices, "<i8").data).hexdigest()[:8]
