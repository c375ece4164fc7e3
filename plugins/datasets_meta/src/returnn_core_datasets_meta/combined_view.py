"""A member of a CombinedDataset, seen with all the keys of the mix."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from returnn_core import Dataset, Seq, Stream
from returnn_core.kit import Array, Batch, Epoch, IndexedEpoch, Indices


class MemberView(Dataset):
    """`sub_keys` leads from our keys to the member's. The other keys are empty."""

    def __init__(self, member: Dataset, sub_keys: Mapping[str, str], streams: Mapping[str, Stream]) -> None:
        super().__init__(member.options)
        self.member, self.members, self.sub_keys = member, [member], sub_keys
        self.streams, self.corpus = streams, member.corpus

    def plan(self, number: int) -> Epoch:
        return self._view(self.member.epoch(number))

    def select(self, number: int, indices: Indices) -> Epoch:
        return self._view(self.member.epoch(number, seq_order=indices))

    def select_tags(self, number: int, tags: Sequence[str]) -> Epoch:
        return self._view(self.member.epoch(number, seq_list=tags))

    def converted(self, seq: Seq) -> Seq:
        data = {}
        for key in self.streams:
            if key in self.sub_keys:
                data[key] = self.cast(key, seq.data[self.sub_keys[key]])
            else:
                data[key] = self.empty(key)
        return Seq(seq.tag, data, seq.complete_frac)

    def cast(self, key: str, array: Array) -> Array:
        dtype = self.streams[key].dtype
        if dtype == "string":
            return array
        return array.astype(dtype, copy=False)

    def empty(self, key: str, *batch_axis: int) -> Array:
        stream = self.streams[key]
        shape = (*batch_axis, *[0] * stream.has_time, *(size or 0 for size in stream.shape))
        return np.zeros(shape, "U1" if stream.dtype == "string" else stream.dtype)

    def _view(self, inner: Epoch) -> Epoch:
        if not isinstance(inner, IndexedEpoch):
            return inner.map_blocks(lambda block, _: [self.converted(seq) for _, seq in block], self)
        epoch = _ViewEpoch(self, inner)
        if self.corpus is not None:
            epoch.indices = inner.indices
        return epoch


class _ViewEpoch(IndexedEpoch):
    dataset: MemberView

    def __init__(self, view: MemberView, inner: IndexedEpoch) -> None:
        super().__init__(view, inner.number, len(inner))
        self._inner, self.min_threads = inner, inner.min_threads

    def read(self, positions: Indices) -> list[Seq]:
        return [self.dataset.converted(seq) for seq in self._inner.read(positions)]

    def tags(self, positions: Indices) -> list[str]:
        return self._inner.tags(positions)

    def lengths(self) -> Mapping[str, Array]:
        view, known = self.dataset, self._inner.lengths()
        absent = [key for key, stream in view.streams.items() if stream.has_time and key not in view.sub_keys]
        present = {key: known[sub_key] for key, sub_key in view.sub_keys.items() if sub_key in known}
        return {key: np.zeros(len(self), np.int32) for key in absent} | present

    def complete_frac(self, position: int, seq: Seq | None = None) -> float | None:
        return self._inner.complete_frac(position, seq)

    def read_padded(self, positions: Indices, keys: Collection[str]) -> Batch:
        view = self.dataset
        inner = self._inner.read_padded(positions, [view.sub_keys[key] for key in keys if key in view.sub_keys])
        batch = Batch(inner.tags, {}, {})
        for key in keys:
            sub_key = view.sub_keys.get(key)
            if sub_key is None:
                batch.data[key] = view.empty(key, len(positions))
                if view.streams[key].has_time:
                    batch.lengths[key] = np.zeros(len(positions), np.int32)
            else:
                batch.data[key] = view.cast(key, inner.data[sub_key])
                if view.streams[key].has_time:
                    batch.lengths[key] = inner.lengths[sub_key]
        return batch
