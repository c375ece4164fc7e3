"""`returnn.torch.data.returnn_dataset_wrapper`: a classic dataset as a torch iterable of dicts."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch.utils.data import IterDataPipe, get_worker_info

from returnn_core.kit import Array
from returnn_core_compat.classic.base import Dataset


class ReturnnDatasetResetDefaultEpochCounterCallback:
    """Begins the next epoch with each call."""

    def __init__(self, dataset: Dataset, *, epoch0: int = 0) -> None:
        self.dataset = dataset
        self.epoch = epoch0

    def __call__(self) -> None:
        self.epoch += 1
        self.dataset.init_seq_order(epoch=self.epoch)


class ReturnnDatasetResetMpSharedEpochCallback:
    """Begins the epoch that a value shared between processes names."""

    def __init__(self, dataset: Dataset, epoch_mp_shared: Any) -> None:
        self.dataset = dataset
        self.epoch_mp_shared = epoch_mp_shared

    def __call__(self) -> None:
        self.dataset.init_seq_order(epoch=self.epoch_mp_shared.value or None)


class ReturnnDatasetIterDataPipe(IterDataPipe[dict[str, Array]]):
    """Each pass calls `reset_callback`, and then gives a dict for each sequence.

    Beside its arrays, a dict has `seq_tag`, `seq_idx`, `epoch`, `num_seqs` and `complete_frac`; -1 means unknown.
    Each of a loader's n workers takes every n-th sequence, unless `shard_workers` is False.
    """

    def __init__(
        self,
        returnn_dataset: Dataset,
        *,
        reset_callback: Callable[[], None] | None = None,
        shard_workers: bool | None = None,
    ) -> None:
        self._dataset = returnn_dataset
        self._reset_callback = reset_callback or ReturnnDatasetResetDefaultEpochCounterCallback(returnn_dataset)
        self._shard_workers = shard_workers is not False

    def reset(self) -> None:
        """torch calls this at the start of each pass."""
        self._reset_callback()

    def __iter__(self) -> Iterator[dict[str, Array]]:
        position, step = 0, 1
        worker = get_worker_info()
        if worker is not None and self._shard_workers:
            position, step = worker.id, worker.num_workers
        keys = self._dataset.get_data_keys()
        size = self._dataset._known_size()
        while self._dataset.is_less_than_num_seqs(position):
            yield self._sequence(position, keys, size)
            position += step

    def _sequence(self, position: int, keys: list[str], size: int | None) -> dict[str, Array]:
        dataset = self._dataset
        dataset.load_seqs(position, position + 1)
        done = dataset.get_complete_frac(position, allow_only_lr_suitable=True)
        return {
            **{key: np.asarray(dataset.get_data(position, key)) for key in keys},
            "seq_tag": np.array(dataset.get_tag(position)),
            "seq_idx": np.array(position),
            "epoch": np.array(dataset.epoch),
            "num_seqs": np.array(-1 if size is None else size),
            "complete_frac": np.array(-1 if done is None else done, np.float32),
        }
