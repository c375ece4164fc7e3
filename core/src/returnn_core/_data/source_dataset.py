"""Adds order, partitions, shards and filters to any source."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import attrs
import numpy as np

from returnn_core._checking import is_checking
from returnn_core._data.batch import Batch
from returnn_core._data.corpus import Corpus
from returnn_core._data.dataset import Dataset
from returnn_core._data.epoch import IndexedEpoch
from returnn_core._data.options import DatasetOptions
from returnn_core._data.ordering import Ordering
from returnn_core._data.source import Array, EpochContext, Indices, Seq, Source, count_repeats, current_read
from returnn_core._errors import UserError, examples
from returnn_core._logs import log
from returnn_core._stages import stage

R = TypeVar("R")
# Looking for repeated tags means loading and hashing all of them, which would delay the start on a larger corpus.
_MAX_SIZE_CHECKED_FOR_REPEATS = 1_000_000


class SourceDataset(Dataset):
    """What `open_dataset` makes of a `Source`, which is its attribute `source`."""

    corpus: Corpus

    def __init__(self, options: DatasetOptions, source: Source) -> None:
        super().__init__(options)
        self.source = source
        if close := _optional_method(source, "close"):
            self.resources.callback(close)
        self.streams = source.streams
        self.corpus = Corpus(len(source), self._tags, self._sort_lengths)
        self._keep = _optional_method(source, "keep")
        self._repeats_reported = _optional_method(source, "tags") is None or options.unique_seq_tags
        self._ordering = Ordering(options, self.corpus)

    @property
    def target_keys(self) -> Sequence[str]:
        return getattr(self.source, "target_keys", super().target_keys)

    def plan(self, number: int) -> "SourceEpoch":
        indices = self._ordering.indices(number)
        return SourceEpoch(self, number, self._keep(indices) if self._keep else indices)

    def select(self, number: int, indices: Indices) -> "SourceEpoch":
        return SourceEpoch(self, number, indices)

    def can_reshard_after(self, number: int) -> bool:
        return True

    def reorder(self, seq_ordering: str) -> bool:
        if not self.options.seq_order_seq_lens_file and not hasattr(self.source, "sort_lengths") and not self.lengths:
            return False
        self.options = attrs.evolve(self.options, seq_ordering=seq_ordering)
        self._ordering = Ordering(self.options, self.corpus)
        return True

    @cached_property
    def lengths(self) -> Mapping[str, Array]:
        """The exact lengths that the source knows, in corpus order."""
        lengths = _optional_method(self.source, "lengths") or dict
        return {key: np.asarray(values) for key, values in lengths().items()}

    def report_repeated_tags(self) -> None:
        if self._repeats_reported or (len(self.corpus) > _MAX_SIZE_CHECKED_FOR_REPEATS and not is_checking()):
            return
        self._repeats_reported = True
        if repeats := self.corpus.repeats:
            log.warning(
                "Dataset %r stores %d tags more than once: %s. Set unique_seq_tags=True to get each once.",
                self.name, len(repeats), examples(repeats),
            )  # fmt: skip

    def _tags(self) -> Sequence[str]:
        tags = _optional_method(self.source, "tags")
        return tags() if tags else self._scan[0]

    def _sort_lengths(self) -> Array:
        if sort_lengths := _optional_method(self.source, "sort_lengths"):
            return np.asarray(sort_lengths())
        return self.lengths[self._sort_key] if self._sort_key in self.lengths else self._scan[1]

    @property
    def _sort_key(self) -> str:
        timed = [key for key, stream in self.streams.items() if stream.has_time]
        return "data" if "data" in timed else min(timed, default="")

    @cached_property
    def _scan(self) -> tuple[list[str], Array]:
        """Tags and sort lengths of a source that has no metadata."""
        log.info("Dataset %r: reading all %d sequences for their tags and lengths.", self.name, len(self.corpus))
        key, size = self._sort_key, len(self.corpus)
        tags, lengths = [""] * size, np.zeros(size, np.int64)
        # No threads: on Python 3.11 this property holds a lock that the reads of a nested source may need.
        for index, seq in self.select(1, np.arange(size)).numbered(threads=0):
            tags[index], lengths[index] = seq.tag, len(seq.data.get(key, ()))
        return tags, lengths


def _optional_method(source: object, name: str) -> Callable[..., Any] | None:
    method = getattr(source, name, None)
    if method is not None and not callable(method):
        raise UserError(
            f"{type(source).__name__} has the attribute {name!r}, which is the name of an optional method of sources. "
            "Rename the attribute, or make it that method."
        )
    return method


class SourceEpoch(IndexedEpoch):
    dataset: SourceDataset
    indices: Indices

    def __init__(self, dataset: SourceDataset, number: int, indices: Indices) -> None:
        super().__init__(dataset, number, len(indices))
        self.indices = indices
        self._seed = dataset.options.seed(number)
        self._repeats = count_repeats(indices)

    def read(self, positions: Indices) -> list[Seq]:
        return self._call(self.dataset.source.read, positions)

    def lengths(self) -> Mapping[str, Array]:
        return {key: lengths[self.indices] for key, lengths in self.dataset.lengths.items()}

    def read_padded(self, positions: Indices, keys: Collection[str]) -> Batch:
        read_padded: Callable[..., Batch] | None = _optional_method(self.dataset.source, "read_padded")
        if read_padded is None:
            return super().read_padded(positions, keys)
        return self._call(read_padded, positions, keys)

    def _call(self, read: Callable[..., R], positions: Indices, *arguments: Any) -> R:
        context = EpochContext(self.number, self._seed, None if self._repeats is None else self._repeats[positions])
        token = current_read.set(context)
        try:
            with stage("read"):
                self.dataset.report_repeated_tags()
                return read(self.indices[positions], *arguments, context)
        finally:
            current_read.reset(token)
