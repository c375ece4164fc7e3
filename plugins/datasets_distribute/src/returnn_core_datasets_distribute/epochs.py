"""The epochs that the dataset hands out. They refer to a sub-epoch by number, so they do not keep its files."""

import weakref
from collections.abc import Collection, Mapping
from contextlib import closing
from functools import partial

import attrs
import numpy as np

from returnn_core import Dataset, Seq
from returnn_core.kit import Array, Batch, Epoch, IndexedEpoch, Indices, Numbered, StreamEpoch, log
from returnn_core_datasets_distribute.sub_epochs import SubEpochs


@attrs.frozen
class Selection:
    """The wrapper's own `seq_list_filter_file` and `repeat_epoch`."""

    tags: frozenset[str] | None
    repeats: int

    def apply(self, epoch: Epoch) -> Epoch:
        if self.tags is None and self.repeats == 1:
            return epoch
        if not isinstance(epoch, IndexedEpoch):
            return StreamEpoch(epoch.dataset, epoch.number, partial(self._select_from_stream, epoch))
        positions = np.arange(len(epoch))
        if self.tags is not None:
            positions = np.flatnonzero([tag in self.tags for tag in epoch.tags(positions)])
            report = log.info if len(positions) else log.warning
            report("%s: seq_list_filter_file keeps %d of %d sequences.", epoch.place, len(positions), len(epoch))
        positions = np.tile(positions, self.repeats)
        if epoch.dataset.corpus is None or epoch.indices is None:
            return epoch.take(positions)
        # Planned anew, each repeat gets its own random draws.
        return epoch.dataset.select(epoch.number, epoch.indices[positions])

    def _select_from_stream(self, whole: Epoch, start: int, threads: int | None) -> Numbered:
        count = 0
        for repeat in range(self.repeats):
            with closing(whole.numbered(0, threads)) as numbered:
                for position, seq in numbered:
                    if self.tags is not None and seq.tag not in self.tags:
                        continue
                    if count >= start:
                        done = whole.complete_frac(position, seq)
                        yield count, Seq(seq.tag, seq.data, done and (repeat + done) / self.repeats)
                    count += 1


def sub_epoch(dataset: Dataset, number: int, sub_epochs: SubEpochs) -> Epoch:
    """Make `number` the current sub-epoch, and give it as an epoch of `dataset`."""

    def produce(start: int, threads: int | None) -> Numbered:
        with sub_epochs.use(number) as epoch, closing(epoch.numbered(start, threads)) as numbered:
            yield from ((position, _with_keys_of(dataset, seq)) for position, seq in numbered)

    opened = sub_epochs.move_to(number)
    if isinstance(opened, IndexedEpoch):
        return _IndexedSubEpoch(dataset, number, sub_epochs, opened)
    return StreamEpoch(dataset, number, produce, opened.size)


class _IndexedSubEpoch(IndexedEpoch):
    def __init__(self, dataset: Dataset, number: int, sub_epochs: SubEpochs, opened: IndexedEpoch) -> None:
        super().__init__(dataset, number, len(opened))
        self._sub_epochs, self.min_threads = sub_epochs, opened.min_threads
        self._opened = weakref.ref(opened)

    def read(self, positions: Indices) -> list[Seq]:
        with self._sub_epochs.use(self.number) as epoch:
            return [_with_keys_of(self.dataset, seq) for seq in _indexed(epoch).read(positions)]

    def tags(self, positions: Indices) -> list[str]:
        with self._sub_epochs.use(self.number) as epoch:
            return _indexed(epoch).tags(positions)

    def lengths(self) -> Mapping[str, Array]:
        with self._sub_epochs.use(self.number) as epoch:
            return {key: lengths for key, lengths in _indexed(epoch).lengths().items() if key in self.dataset.streams}

    def complete_frac(self, position: int, seq: Seq | None = None) -> float | None:
        opened = self._opened()
        if opened is not None:  # This is asked for each sequence, and `use` takes ten times as long.
            return opened.complete_frac(position, seq)
        with self._sub_epochs.use(self.number) as epoch:
            return epoch.complete_frac(position, seq)

    def read_padded(self, positions: Indices, keys: Collection[str]) -> Batch:
        with self._sub_epochs.use(self.number) as epoch:
            return _indexed(epoch).read_padded(positions, keys)


def _with_keys_of(dataset: Dataset, seq: Seq) -> Seq:
    if seq.data.keys() <= dataset.streams.keys():
        return seq
    return attrs.evolve(seq, data={key: array for key, array in seq.data.items() if key in dataset.streams})


def _indexed(epoch: Epoch) -> IndexedEpoch:
    if not isinstance(epoch, IndexedEpoch):
        raise TypeError("get_sub_epoch_dataset gave another kind of dataset for the same files.")
    return epoch
