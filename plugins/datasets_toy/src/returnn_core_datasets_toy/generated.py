"""The base of datasets that compute their sequences. It is a `Dataset`, as it makes its own epochs."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from returnn_core import Dataset, Seq, Stream, UserError
from returnn_core.kit import Corpus, DatasetOptions, Epoch, FrameWindow, IndexedEpoch, Indices, Ordering


class GeneratedDataset(Dataset):
    """A dataset of `num_seqs` computed sequences, or an endless one if that is None.

    A subclass describes its keys in `streams` and implements `generate`. The tags are `seq-0`, `seq-1` and so on.
    With `window`, each frame of `data` comes with its neighbours.
    """

    def __init__(
        self, options: DatasetOptions, streams: Mapping[str, Stream], num_seqs: float | None = None, window: int = 1
    ) -> None:
        super().__init__(options)
        self.streams = dict(streams)
        self._window = FrameWindow(window)
        if self._window.size > 1:
            self.streams["data"] = self._window.widen(streams.get("data"))
        self._ordering: Ordering | None = None
        if num_seqs in (None, math.inf):
            self._refuse_orders()
        elif isinstance(num_seqs, int | float | np.integer) and num_seqs >= 1 and num_seqs % 1 == 0:
            size = int(num_seqs)
            self.corpus = Corpus(size, lambda: [f"seq-{index}" for index in range(size)])
            self._ordering = Ordering(attrs.evolve(options, seq_ordering=self._mode), self.corpus)
        else:
            raise UserError(f"num_seqs is {num_seqs!r}. Use a whole number above 0, or None for no end.")

    @abstractmethod
    def generate(self, index: int, random: np.random.RandomState) -> Seq:
        """The sequence `seq-<index>`. `random` is seeded from the epoch and the index. Calls come from threads."""

    def plan(self, number: int) -> Epoch:
        if self._ordering is None:
            return _Endless(self, number)
        return self.select(number, self._ordering.indices(number))

    def select(self, number: int, indices: Indices) -> Epoch:
        return _Finite(self, number, indices)

    def _seq(self, seed: int, index: int) -> Seq:
        seq = self.generate(index, np.random.RandomState([seed, index]))
        if self._window.size > 1:
            seq.data["data"] = self._window.stack(seq.data["data"])
        return seq

    def _refuse_orders(self) -> None:
        mode = self._mode(epoch=1)
        if mode != "default":
            raise UserError(f"An endless dataset cannot have the seq_ordering {mode!r}. Set num_seqs.")
        self.options.refuse("seq_list_filter_file", "epoch_wise_filter", remedy="Set num_seqs.")

    def _mode(self, **arguments: Any) -> str:
        """Evaluation sets ask for sorting by default, but lengths are unknown until the sequences are made."""
        mode = self.options.seq_ordering
        if callable(mode):
            mode = mode(**arguments)
        if mode in ("sorted", "sorted_reverse"):
            return "default"
        return mode


class _Finite(IndexedEpoch):
    """Has random access: threads read it, and a resumed training jumps to its position."""

    dataset: GeneratedDataset
    indices: Indices

    def __init__(self, dataset: GeneratedDataset, number: int, indices: Indices) -> None:
        super().__init__(dataset, number, len(indices))
        self.indices = indices

    def read(self, positions: Indices) -> list[Seq]:
        seed = self.dataset.options.seed(self.number)
        return [self.dataset._seq(seed, index) for index in self.indices[positions].tolist()]


class _Endless(Epoch):
    """A stream: a resumed training replays it."""

    dataset: GeneratedDataset

    def stream(self) -> Iterator[Seq]:
        options = self.dataset.options
        seed = options.seed(self.number)
        for index in itertools.count(options.shard_index, options.num_shards):
            yield self.dataset._seq(seed, index)
