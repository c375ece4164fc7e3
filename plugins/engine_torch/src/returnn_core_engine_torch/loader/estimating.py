"""Lengths for planning batches of audio without decoding it: the durations, at a rate measured on a few sequences."""

from collections.abc import Mapping

import numpy as np

from returnn_core import Dataset
from returnn_core.kit import Array, Batching, IndexedEpoch, SourceDataset

_PROBES = 16
_HEADROOM = 1.05  # For augmentation that stretches a sequence more than any of the probes.
_MOST_SPREAD = 2  # If the probes' rates differ by more, the metadata does not tell the lengths.


def estimate_lengths(epoch: IndexedEpoch, batching: Batching) -> Mapping[str, Array] | None:
    """Generous lengths for the keys that `batch_size` limits, the same on every rank. None if they are of no use."""
    limits, exact = _frame_limits(epoch.dataset, batching), epoch.lengths()
    unknown = [key for key in limits if key not in exact]
    # These rules decide which data there is, so they must not rest on an estimate.
    needs_exact = batching.chunking or batching.min_seq_length or batching.max_seq_length
    if needs_exact or all(epoch.dataset.streams[key].sparse for key in unknown):
        return None
    durations = _durations(epoch)
    if durations is None:
        return None
    positions = np.unique(np.linspace(0, len(epoch) - 1, _PROBES).astype(np.int64))
    probes, _ = epoch.read_tolerantly(positions)
    if not probes:
        return None
    rates = {key: [len(seq.data[key]) / max(durations[position], 1) for position, seq in probes] for key in unknown}
    deciding = max(unknown, key=lambda key: max(rates[key]) / limits[key])
    if epoch.dataset.streams[deciding].sparse or max(rates[deciding]) > _MOST_SPREAD * min(rates[deciding]):
        return None
    rounded_up = durations + 1
    estimates = {key: np.ceil(rounded_up * max(rates[key]) * _HEADROOM).astype(np.int64) for key in unknown}
    return {**exact, **estimates}


def _frame_limits(dataset: Dataset, batching: Batching) -> dict[str, float]:
    timed_keys = [key for key, stream in dataset.streams.items() if stream.has_time]
    limit = batching.batch_size
    if not limit or callable(limit) or callable(batching.max_seqs):
        return {}
    if isinstance(limit, Mapping):
        return {key: frames for key, frames in limit.items() if frames and key in timed_keys}
    return dict.fromkeys(timed_keys, limit)


def _durations(epoch: IndexedEpoch) -> Array | None:
    """What orderings sort by, for each position and in any unit, if that is known without reading."""
    corpus = epoch.dataset.corpus
    if corpus is None or not corpus.has_sort_lengths or epoch.indices is None or not len(epoch):
        return None
    if not all(epoch.dataset.visit(epoch.number, _has_metadata)):
        return None
    return corpus.sort_lengths[epoch.indices]


def _has_metadata(dataset: Dataset, _number: int) -> bool:
    if not isinstance(dataset, SourceDataset):
        return True
    return hasattr(dataset.source, "sort_lengths") or bool(dataset.lengths)
