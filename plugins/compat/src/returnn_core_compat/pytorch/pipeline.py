"""`returnn.torch.data.pipeline`: batching and padding over sequences that come as dicts of arrays."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterDataPipe

from returnn_core import Seq
from returnn_core.kit import Array, forward_compatible_kwargs, pad
from returnn_core_compat.util.numbers_dict import NumbersDict

SeqDict = Mapping[str, Array]

# torch can do little with the unsigned types.
_SIGNED = {"uint16": np.int32, "uint32": np.int64}


class BatchingIterDataPipe(IterDataPipe[list[SeqDict]]):
    """Lists of consecutive sequences with at most `batch_size` frames, padding included, and at most `max_seqs`.

    Either limit may be a function of `epoch`, `epoch_continuous` and `seq_idx`. Subclasses read the private members.
    """

    def __init__(self, dataset: Iterable[SeqDict], batch_size: Any = 1, max_seqs: Any = None) -> None:
        self._dataset = dataset
        self._max_batch_size = self._parse_batch_size(batch_size)
        self._max_seqs = self._parse_max_seqs(max_seqs)

    @staticmethod
    def _parse_batch_size(batch_size: Any, *, data_dict: SeqDict | None = None) -> Any:
        """The limit for that sequence as a NumbersDict. Without a sequence, a function stays as it is."""
        batch_size = _limit_for(batch_size, data_dict)
        if callable(batch_size):
            return batch_size
        return NumbersDict(sys.maxsize if batch_size is None else batch_size)

    @staticmethod
    def _parse_max_seqs(max_seqs: Any, *, data_dict: SeqDict | None = None) -> Any:
        max_seqs = _limit_for(max_seqs, data_dict)
        if max_seqs in (None, -1):
            return sys.maxsize
        return max_seqs

    def __iter__(self) -> Iterator[list[SeqDict]]:
        batch: list[SeqDict] = []
        longest: dict[str, int] = {}
        for seq in self._dataset:
            lengths = {key: len(array) for key, array in seq.items() if np.ndim(array)}
            longest |= {key: max(length, longest.get(key, 0)) for key, length in lengths.items()}
            if batch and not self._has_room(len(batch) + 1, longest, seq):
                yield batch
                batch = []
                longest = lengths
            batch.append(seq)
        if batch:
            yield batch

    def _has_room(self, count: int, longest: Mapping[str, int], seq: SeqDict) -> bool:
        if count > self._parse_max_seqs(self._max_seqs, data_dict=seq):
            return False
        limits = self._parse_batch_size(self._max_batch_size, data_dict=seq)
        return all(count * length <= (limits.get(key) or sys.maxsize) for key, length in longest.items())


def _limit_for(limit: Any, seq: SeqDict | None) -> Any:
    if seq is None or not callable(limit):
        return limit
    epoch, done = int(seq["epoch"]), float(seq["complete_frac"])
    epoch_continuous = epoch - 1 + done if done >= 0 else None
    seq_idx = int(seq["seq_idx"])
    return limit(epoch=epoch, epoch_continuous=epoch_continuous, seq_idx=seq_idx, **forward_compatible_kwargs())


def create_tensor(array: Array) -> torch.Tensor | Array:
    """A torch tensor with a copy of the values. Text stays an array."""
    if array.dtype.kind in "OSU":
        return array
    return torch.from_numpy(array.astype(_SIGNED.get(array.dtype.name, array.dtype)))


def collate_batch(batch: Sequence[SeqDict]) -> dict[str, Any]:
    """Padded tensors, with their lengths under `<key>:seq_len`. Of the epoch's figures it keeps one number each."""
    figures = [key for key in ("epoch", "num_seqs", "complete_frac") if key in batch[0]]
    keys = [key for key in batch[0] if key not in figures]
    padded = pad([Seq(str(seq.get("seq_tag", "")), dict(seq)) for seq in batch], keys)
    result: dict[str, Any] = {}
    for key in keys:
        result[key] = create_tensor(padded.data[key])
        if key in padded.lengths and isinstance(result[key], torch.Tensor):
            result[f"{key}:seq_len"] = torch.from_numpy(padded.lengths[key])
    for key in figures:
        result[key] = np.array(max(seq[key] for seq in batch))
    return result


def create_data_loader_from_batches(
    batches_dataset: Any, loader_opts: Mapping[str, Any] | None = None
) -> DataLoader[Any]:
    """A torch loader that pads these batches. Its workers are spawned, and last over the epochs."""
    options = dict(loader_opts or {})
    if options.get("num_workers"):
        options.setdefault("persistent_workers", True)
        options.setdefault("multiprocessing_context", "spawn")
    return DataLoader(batches_dataset, batch_size=None, collate_fn=collate_batch, **options)
