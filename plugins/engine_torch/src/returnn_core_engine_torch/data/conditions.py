"""What an epoch's batches and random draws depend on, so that resuming within it can say what has changed."""

import hashlib
from collections.abc import Mapping

import numpy as np

from returnn_core import Config
from returnn_core.kit import Batching, Epoch, IndexedEpoch, log


def conditions(config: Config, epoch: Epoch, batching: Batching) -> dict[str, str]:
    limits = {name: getattr(batching, name) for name in ("batch_size", "max_seqs", "max_seq_length", "min_seq_length")}
    return {
        "the number of sequences": str(epoch.size),
        "the order of the sequences": _order_digest(epoch),
        "the data's seed": str(epoch.dataset.options.seed(epoch.number)),
        "random_seed": str(config.int("random_seed", 42)),
        "chunking": repr(batching.chunking),
        "torch_batching": repr(batching.buckets),
        "online_shuffle_batches": str(batching.shuffle_buffer),
        **{name: "a function" if callable(limit) else repr(limit) for name, limit in limits.items()},
    }


def warn_of_changes(saved: Mapping[str, str], present: Mapping[str, str], epoch: int) -> None:
    if changes := [
        f"{name} from {old} to {present[name]}" for name, old in saved.items() if present.get(name, old) != old
    ]:
        log.warning(
            "Changed since the save within epoch %d: %s. Training goes on at the saved position, but differs from an "
            "unbroken run. With other data or another order, this epoch may repeat or miss sequences.",
            *(epoch, "; ".join(changes)),
        )


def _order_digest(epoch: Epoch) -> str:
    """From indices alone, as nothing may be read for it."""
    if not isinstance(epoch, IndexedEpoch) or epoch.indices is None:
        return "unknown"
    return "#" + hashlib.sha256(np.ascontiguousarray(epoch.indices, "<i8").data).hexdigest()[:8]
