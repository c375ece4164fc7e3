"""`DatasetView`: the classic protocol in front of one of our datasets."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, ClassVar, Self

import numpy as np

import returnn_core
from returnn_core import Seq, Stream, UserError, open_dataset
from returnn_core.kit import COMMON_OPTIONS, Array, Corpus, IndexedEpoch, suggest
from returnn_core_compat.classic.cached2 import CachedDataset2
from returnn_core_compat.classic.reader import Reader
from returnn_core_compat.classic.seq import DatasetSeq


class DatasetView(CachedDataset2):
    """Takes a dataset dict's entries as keywords. Subclasses fix the class, and name their positional arguments."""

    _class: ClassVar[str | None] = None
    _positional: ClassVar[tuple[str, ...]] = ()
    _core_dataset: returnn_core.Dataset | None = None
    _epoch_reader: Reader | None = None
    _borrowed = False  # The dataset was open before, and is someone else's to close.
    _owners_epoch: Callable[[], int] | None = None  # Tells the epoch that a borrowed dataset is in.

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        if len(args) > len(self._positional) or kwargs.keys() & self._positional[: len(args)]:
            raise TypeError(f"{type(self).__name__} takes only {self._positional} by position, and each once.")
        options = {"class": self._class, **dict(zip(self._positional, args, strict=False)), **kwargs}
        super().__init__(**{key: value for key, value in options.items() if key in COMMON_OPTIONS})
        self._own = {key: value for key, value in options.items() if key not in COMMON_OPTIONS}
        self._opened_with: dict[str, Any] | None = None
        self._num_seqs = 0
        self._resources = ExitStack()
        self._reading = ExitStack()
        weakref.finalize(self, _close_in_order, self._reading, self._resources)
        if self._is_complete():
            self._open()

    @classmethod
    def of(cls, dataset: returnn_core.Dataset) -> Self:
        """The view of a dataset that is already open."""
        view = cls.__new__(cls)
        view._borrowed = True
        view._core_dataset = dataset
        view._ranks = dataset.options.ranks
        common = {key: getattr(dataset.options, key) for key in ("name", "seq_ordering", "partition_epoch")}
        DatasetView.__init__(view, **{**dataset.spec, **common})
        return view

    def __reduce__(self) -> tuple[Any, ...]:
        if self._borrowed:
            return type(self).of, (self._core_dataset,)
        return super().__reduce__()

    def _assigned(self) -> dict[str, Any]:
        return super()._assigned() | {"_own": dict(self._own)}

    def _is_complete(self) -> bool:
        return True

    def _spec(self) -> dict[str, Any]:
        return self._own | self._common_options

    def _open(self) -> returnn_core.Dataset:
        """Opens the dataset again if an option was assigned since."""
        spec = self._spec()
        old = self._opened_with
        if self._core_dataset is not None and old is not None and _same(spec, old):
            return self._core_dataset
        if self._borrowed and old is not None:
            raise UserError(f"The options of {self} cannot change, as it is in use. Change them in its dict.")
        if self._core_dataset is None or not self._borrowed:
            self._stop_reading()
            self._resources.close()
            self._core_dataset = None
            self._core_dataset = self._resources.enter_context(open_dataset(spec, ranks=self._ranks))
        self._opened_with = spec
        if old is None:  # Only once, as a subclass may go on to change these.
            streams = self._core_dataset.streams
            self.labels = defaultdict(list, {key: s.labels for key, s in streams.items() if s.labels is not None})
            self.num_outputs = {key: (_classic_dim(s), len(s.shape) + s.has_time) for key, s in streams.items()}
            self.num_inputs = _classic_dim(streams["data"]) if "data" in streams else 0
        return self._core_dataset

    def _current(self) -> returnn_core.Dataset:
        """An epoch that is under way goes on with the options that it began with."""
        if self._core_dataset is not None and self._epoch_reader is not None:
            return self._core_dataset
        return self._open()

    def _reading_threads(self) -> int | None:
        """None leaves the number to the config."""
        return None

    def _stop_reading(self) -> None:
        self._reading.close()
        self._epoch_reader = None

    def init_seq_order(self, epoch: int | None = None, seq_list: Any = None, seq_order: Any = None) -> bool:
        super().init_seq_order(epoch=epoch, seq_list=seq_list, seq_order=seq_order)
        self._stop_reading()
        self._num_seqs = 0
        self._owners_epoch = None
        if epoch is not None or seq_list is not None or seq_order is not None:
            tags = None if seq_list is None else list(seq_list)
            planned = self._open().epoch(epoch or 1, seq_list=tags, seq_order=seq_order)
            self._epoch_reader = Reader(planned, self._reading_threads())
            self._reading.callback(self._epoch_reader.close)
            self._num_seqs = self._epoch_reader.epoch.size if self._epoch_reader.exact else None
            self._jumps_to_any_position = self._epoch_reader.indexed is not None
        return True

    def finish_epoch(self, *, free_resources: bool = False) -> None:
        super().finish_epoch(free_resources=free_resources)
        self._stop_reading()
        if free_resources and not self._borrowed:
            self._core_dataset = None
            self._resources.close()

    @property
    def num_seqs(self) -> int:
        owners_epoch = self._owners_epoch
        if owners_epoch is not None and owners_epoch() != self.epoch:
            self.init_seq_order(epoch=owners_epoch())  # Only on demand, as planning an epoch may copy files.
            self._owners_epoch = owners_epoch
        return super().num_seqs

    def _collect_single_seq(self, seq_idx: int) -> DatasetSeq | None:
        if self._epoch_reader is None or seq_idx < 0:
            return None
        return self._epoch_reader.get(seq_idx)

    def _stream(self, key: str) -> Stream:
        streams = self._current().streams
        if key not in streams:
            raise UserError(f"{self} has no key {key!r}. {suggest(key, streams)}")
        return streams[key]

    def get_data_keys(self) -> list[str]:
        if self._describes_itself():
            return list(self._current().streams)
        return super().get_data_keys()

    def get_target_list(self) -> list[str]:
        if self._describes_itself():
            return list(self._current().target_keys)
        return super().get_target_list()

    def get_data_dtype(self, key: str) -> str:
        if self._describes_itself():
            return self._stream(key).dtype
        return super().get_data_dtype(key)

    def is_data_sparse(self, key: str) -> bool:
        if self._describes_itself():
            return self._stream(key).sparse
        return super().is_data_sparse(key)

    def get_data_shape(self, key: str) -> list[int | None]:
        if self._describes_itself():
            return list(self._stream(key).shape)
        return super().get_data_shape(key)

    def _peek(self) -> None:
        if not self._describes_itself():
            super()._peek()

    def _example_arrays(self) -> dict[str, Array]:
        if self._describes_itself():
            return {}
        return super()._example_arrays()

    def _describes_itself(self) -> bool:
        """Whether the open dataset's streams hold. If not, the first sequence tells the keys and dtypes."""
        return self._delivers_unchanged()

    def _delivers_unchanged(self) -> bool:
        """False for a user's subclass that reworks the sequences."""
        return type(self)._collect_single_seq is DatasetView._collect_single_seq

    def _corpus(self) -> Corpus | None:
        return self._current().corpus

    def get_all_tags(self) -> list[str]:
        corpus = self._corpus()
        if corpus is None:
            raise self._lacks("get_all_tags")
        return list(corpus.tags)

    def get_total_num_seqs(self, *, fast: bool = False) -> int:
        corpus = self._current().corpus if fast else self._corpus()
        if corpus is None:
            raise self._lacks("get_total_num_seqs")
        return len(corpus)

    def _indices(self, member: str) -> Array:
        if self._epoch_reader is None:
            return np.zeros(0, np.int64)
        if self._epoch_reader.epoch.indices is None or not self._epoch_reader.exact:
            raise self._lacks(member)
        return self._epoch_reader.epoch.indices

    def get_current_seq_order(self) -> Sequence[int]:
        order: list[int] = self._indices("get_current_seq_order").tolist()
        return order

    def get_corpus_seq_idx(self, seq_idx: int) -> int:
        return int(self._indices("get_corpus_seq_idx")[seq_idx])

    def get_corpus_seq(self, corpus_seq_idx: int) -> DatasetSeq:
        if not self.have_get_corpus_seq():
            raise self._lacks("get_corpus_seq")
        seq = self._read_one(seq_order=[corpus_seq_idx])
        return DatasetSeq(corpus_seq_idx, seq.data, seq_tag=seq.tag)

    def _read_one(self, **which: Any) -> Seq:
        for _, seq in list(self._current().epoch(self.epoch or 1, **which).numbered(threads=0)):
            return seq
        raise UserError(f"{self} cannot read the sequence {which}. The log says why.")

    def get_estimated_seq_length(self, seq_idx: int) -> int:
        corpus = self._current().corpus
        if corpus is None or not corpus.has_sort_lengths:
            raise self._lacks("get_estimated_seq_length")
        return int(corpus.sort_lengths[self.get_corpus_seq_idx(seq_idx)])

    def get_num_timesteps(self) -> int:
        """The frames of `data`, or else of the first key, in the whole corpus."""
        dataset = self._current()
        if not (self.have_corpus_seq_idx() and _reads_by_index(dataset)):
            raise self._lacks("get_num_timesteps")
        everything = dataset.epoch(1, seq_order=np.arange(self.get_total_num_seqs()))
        key = "data" if "data" in dataset.streams else next(iter(dataset.streams))
        lengths = everything.lengths() if isinstance(everything, IndexedEpoch) else {}
        if key not in lengths:
            raise self._lacks("get_num_timesteps")
        return int(lengths[key].sum())

    def have_corpus_seq_idx(self) -> bool:
        return self._current().corpus is not None

    def have_get_corpus_seq(self) -> bool:
        return self.have_corpus_seq_idx() and _reads_by_index(self._current()) and self._delivers_unchanged()

    def supports_seq_order_sorting(self) -> bool:
        corpus = self._current().corpus
        return corpus is not None and corpus.has_sort_lengths and not self._own.get("seq_order_control_dataset")

    def supports_sharding(self) -> bool:
        return True  # The classes that cannot refuse the options themselves.


def _classic_dim(stream: Stream) -> int:
    """One number per frame counts as one feature, and 0 stands for unknown."""
    return stream.dim or int(not (stream.sparse or stream.shape or stream.dtype == "string"))


def _reads_by_index(dataset: returnn_core.Dataset) -> bool:
    has_select = type(dataset).select is not returnn_core.Dataset.select
    return has_select and all(map(_reads_by_index, dataset.members))


def _close_in_order(*stacks: ExitStack) -> None:
    for stack in stacks:
        stack.close()


def _same(a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    """By identity, since options may hold arrays."""
    return a.keys() == b.keys() and all(a[key] is b[key] for key in a)
