"""Small datasets whose content follows from their tags. Workers import this module, so it stays light."""

import zlib

import numpy as np

from returnn_core import BadSequenceError, Dataset, Seq, Stream, open_dataset
from returnn_core.kit import Batching, Corpus, Epoch, IndexedEpoch, Ordering, iter_batches, pad


def names(count, prefix="s"):
    return [f"{prefix}{i}" for i in range(count)]


def content(tag, salt=0):
    code = zlib.crc32(f"{tag}/{salt}".encode())
    return (code % 90 + np.arange(1 + code % 7)).astype(np.int32)


class Table:
    def __init__(self, tags, salt=0, bad=(), rows=None, dtype="int32", reads=None, closed=None):
        self._tags, self._bad, self._reads, self._closed = list(tags), bad, reads, closed
        self._rows = [np.array(row, dtype) for row in rows or (content(tag, salt) for tag in tags)]
        sparse = dtype.startswith("int")
        self.streams = {"data": Stream(dtype, sparse=sparse, dim=100 if sparse else None), "text": Stream("string")}

    def __len__(self):
        return len(self._tags)

    def tags(self):
        return self._tags

    def lengths(self):
        return {"data": np.array([len(row) for row in self._rows])}

    def read(self, indices, epoch):
        tags = [self._tags[i] for i in indices]
        if self._reads:
            self._reads(epoch.number, tags)
        for tag in set(tags) & set(self._bad):
            raise BadSequenceError(f"{tag} is damaged.")
        return [
            Seq(t, {"data": self._rows[i], "text": np.array(t.upper())}) for t, i in zip(tags, indices, strict=True)
        ]

    def close(self):
        if self._closed:
            self._closed()


class Opaque(Dataset):
    """Like users' classic classes: streams only, and no corpus, size or indices unless `knows` names them."""

    def __init__(self, options, *, tags, salt=0, knows=(), obeys=True):
        super().__init__(options)
        self._table, self._knows, self._obeys = Table(tags, salt), knows, obeys
        self._all = Corpus(len(tags), self._table.tags, lambda: self._table.lengths()["data"])
        self.streams, self.corpus = self._table.streams, self._all if "corpus" in knows else None

    def plan(self, number):
        return self.select(number, Ordering(self.options, self._all).indices(number))

    def select(self, number, indices):
        epoch = _OpaqueEpoch(self, number, len(indices) if "size" in self._knows else None)
        epoch.order, epoch.indices = indices, indices if "indices" in self._knows else None
        return epoch

    def select_tags(self, number, tags):
        return self.select(number, self._all.find(tags)) if self._obeys else self.plan(number)


class _OpaqueEpoch(Epoch):
    def stream(self):
        return (self.dataset._table.read([index], None)[0] for index in self.order)


def table(tags, **options):
    return {"class": Table, "tags": names(tags) if isinstance(tags, int) else tags, **options}


def opaque(tags, *knows, **options):
    return table(tags, **options) | {"class": Opaque, "knows": knows}


def of_kind(kind, tags, **options):
    """`kind` is one of KINDS."""
    return table(tags, **options) if kind == "indexed" else opaque(tags, *kind.split()[1:], **options)


KINDS = ["indexed", "stream", "stream size", "stream size corpus", "stream size corpus indices"]


def meta(first, second, **options):
    data_map = {"data": ("a", "data"), "classes": ("b", "data"), "text": ("b", "text")}
    return {"class": "MetaDataset", "datasets": {"a": first, "b": second}, "data_map": data_map, **options}


def combined(members, **options):
    data_map = {(name, key): key for name in members for key in ("data", "text")}
    return {"class": "CombinedDataset", "datasets": members, "data_map": data_map, **options}


def concat(*members, **options):
    return {"class": "ConcatDataset", "datasets": list(members), **options}


def post(dataset, **options):
    return {"class": "PostprocessingDataset", "dataset": dataset, **options}


def multi_proc(dataset, num_workers=2, **options):
    return {"class": "MultiProcDataset", "dataset": dataset, "num_workers": num_workers, "buffer_size": 2, **options}


def variable(get_dataset, **options):
    return {"class": "VariableDataset", "get_dataset": get_dataset, **options}


def unchanged(given, **_):
    return given


def seqs_of(spec, epoch=1, **opening):
    with open_dataset(spec, **opening) as dataset:
        return list(dataset.epoch(epoch))


def tags_of(spec, epoch=1, **opening):
    return [seq.tag for seq in seqs_of(spec, epoch, **opening)]


def plain(seq):
    return seq.tag, {key: array.tolist() for key, array in seq.data.items()}


def plain_batch(batch):
    arrays = {key: (array.dtype.kind, array.tolist()) for key, array in batch.data.items()}
    return batch.tags, arrays, {key: lengths.tolist() for key, lengths in batch.lengths.items()}


def checked(epoch):
    """The epoch's sequences, once its shortcuts (lengths, tags, padded reads, resuming) have proved to agree."""
    seqs, keys = list(epoch), list(epoch.dataset.streams)
    assert epoch.size in (None, len(seqs))
    if epoch.indices is not None and epoch.dataset.corpus is not None:
        assert epoch.dataset.corpus.tags_at(epoch.indices) == [seq.tag for seq in seqs]
    if isinstance(epoch, IndexedEpoch) and seqs:
        backwards = np.arange(len(seqs))[::-1]
        assert epoch.tags(backwards) == [seq.tag for seq in seqs[::-1]]
        assert plain_batch(epoch.read_padded(backwards, keys)) == plain_batch(pad(seqs[::-1], keys))
        for key, lengths in epoch.lengths().items():
            assert lengths.tolist() == [len(seq.data[key]) for seq in seqs]
    batches = list(iter_batches(epoch, Batching(batch_size=20)))
    assert [tag for batch in batches for tag in batch.tags] == [seq.tag for seq in seqs]
    if batches:
        resumed = iter_batches(epoch, Batching(batch_size=20), start=batches[0].end)
        assert list(map(plain_batch, resumed)) == list(map(plain_batch, batches[1:]))
    return seqs


def checked_tags(spec, epoch=1):
    with open_dataset(spec) as dataset:
        return [seq.tag for seq in checked(dataset.epoch(epoch))]
