"""The epochs that the dataset hands out. They refer to a sub-epoch by number, so they do not keep its files."""

from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import closing

import attrs
import numpy as np

from returnn_core import Dataset, Seq
from returnn_core.kit import Array, Batch, Epoch, IndexedEpoch, Indices, log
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
            return _SelectedStream(epoch, self)
        positions = np.arange(len(epoch))
        if self.tags is not None:
            positions = np.flatnonzero([tag in self.tags for tag in epoch.tags(positions)])
            report = log.info if len(positions) else log.warning
            report("%s: seq_list_filter_file keeps %d of %d sequences.", epoch.place, len(positions), len(epoch))
        positions = np.tile(positions, self.repeats)
        if epoch.dataset.corpus is None or epoch.indices is None:
            return _SelectedPositions(epoch, positions)
        # Planned anew, each repeat gets its own random draws.
        return epoch.dataset.select(epoch.number, epoch.indices[positions])


class _SelectedPositions(IndexedEpoch):
    def __init__(self, whole: IndexedEpoch, positions: Indices) -> None:
        super().__init__(whole.dataset, whole.number, len(positions))
        self._whole, self._positions, self.min_threads = whole, positions, whole.min_threads

    def read(self, positions: Indices) -> list[Seq]:
        return self._whole.read(self._positions[positions])

    def tags(self, positions: Indices) -> list[str]:
        return self._whole.tags(self._positions[positions])

    def lengths(self) -> Mapping[str, Array]:
        return {key: lengths[self._positions] for key, lengths in self._whole.lengths().items()}

    def read_padded(self, positions: Indices, keys: Collection[str]) -> Batch:
        return self._whole.read_padded(self._positions[positions], keys)


class _SelectedStream(Epoch):
    def __init__(self, whole: Epoch, selection: Selection) -> None:
        super().__init__(whole.dataset, whole.number)
        self._whole, self._selection = whole, selection

    def stream(self) -> Iterator[Seq]:
        tags, repeats = self._selection.tags, self._selection.repeats
        for repeat in range(repeats):
            with closing(self._whole.numbered()) as numbered:
                for position, seq in numbered:
                    if tags is None or seq.tag in tags:
                        done = self._whole.complete_frac(position, seq)
                        yield Seq(seq.tag, seq.data, None if done is None else (repeat + done) / repeats)


class IndexedSubEpoch(IndexedEpoch):
    def __init__(self, dataset: Dataset, number: int, sub_epochs: SubEpochs, opened: IndexedEpoch) -> None:
        super().__init__(dataset, number, len(opened))
        self._sub_epochs, self.min_threads = sub_epochs, opened.min_threads

    def read(self, positions: Indices) -> list[Seq]:
        with self._sub_epochs.use(self.number) as epoch:
            return [_with_keys_of(self.dataset, seq) for seq in _indexed(epoch).read(positions)]

    def tags(self, positions: Indices) -> list[str]:
        with self._sub_epochs.use(self.number) as epoch:
            return _indexed(epoch).tags(positions)

    def lengths(self) -> Mapping[str, Array]:
        with self._sub_epochs.use(self.number) as epoch:
            return {key: lengths for key, lengths in _indexed(epoch).lengths().items() if key in self.dataset.streams}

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


class StreamedSubEpoch(Epoch):
    def __init__(self, dataset: Dataset, number: int, sub_epochs: SubEpochs, opened: Epoch) -> None:
        super().__init__(dataset, number, opened.size)
        self._sub_epochs = sub_epochs

    def stream(self) -> Iterator[Seq]:
        return iter(self)

    def numbered(self, start: int = 0, threads: int | None = None) -> Generator[tuple[int, Seq], None, None]:
        with self._sub_epochs.use(self.number) as epoch, closing(epoch.numbered(start, threads)) as numbered:
            yield from ((position, _with_keys_of(self.dataset, seq)) for position, seq in numbered)
