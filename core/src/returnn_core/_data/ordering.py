"""From a corpus and the common options to each epoch's corpus indices."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from returnn_core._data.corpus import Corpus
from returnn_core._data.epoch_wise_filter import parse_epoch_wise_filter
from returnn_core._data.modes import Mode
from returnn_core._data.options import ORDER_OPTIONS, DatasetOptions
from returnn_core._data.source import Array, Indices
from returnn_core._errors import UserError, examples
from returnn_core._files.tag_files import read_tag_lengths, read_tag_list
from returnn_core._logs import log


class Ordering:
    """Applies all common options to a corpus. It reads their files at once, so that mistakes show before training."""

    def __init__(self, options: DatasetOptions, corpus: Corpus) -> None:
        if not len(corpus):
            raise UserError("The dataset has no sequences. Check its files and filters.")
        options.claim(*ORDER_OPTIONS, "_num_shards")
        self._options, self._corpus = options, corpus
        if not callable(options.seq_ordering):
            Mode.parse(options.seq_ordering)
        self._mean_length_limits = parse_epoch_wise_filter(options.epoch_wise_filter)
        self._listed = self._read_filter() if options.seq_list_filter_file else None
        self._lengths_from_file = self._read_lengths() if options.seq_order_seq_lens_file else None
        self._last_pass: tuple[tuple[Mode, int], Indices] | None = None

    def indices(self, epoch: int) -> Indices:
        """The corpus indices of this epoch and this shard."""
        order = self.cut(self._full_pass(epoch), epoch)
        if self._listed is not None:
            order = order[self._listed[order]]
        for limit in self._mean_length_limits:
            if limit.covers(epoch):
                before, order = len(order), limit.apply(order, self._corpus.sort_lengths)
                log.info("%s: epoch_wise_filter keeps %d of %d sequences.", self._options.name, len(order), before)
        return order

    def cut(self, full_pass: Indices, epoch: int) -> Indices:
        """This epoch's and this shard's part of one pass over the corpus, repeated as asked."""
        options = self._options
        index, count = (epoch - 1) % options.partition_epoch, options.partition_epoch
        if options.ranks.size > 1 and not options.ranks.seed_by_rank:
            # The epochs are those of a single process, so that the number of ranks may change between any two.
            own = _part(_part(full_pass, index, count), options.shard_index, options.num_shards)
        else:
            own = _part(full_pass, index * options.num_shards + options.shard_index, count * options.num_shards)
        return np.tile(own, options.repeat_epoch)

    def _full_pass(self, epoch: int) -> Indices:
        mode = Mode.parse(self._options.ordering(epoch))
        key = (mode, self._options.seed(epoch, mode.hold))
        last = self._last_pass
        if last and last[0] == key:
            return last[1]
        order = mode.order(len(self._corpus), self._sort_lengths, key[1])
        if left_out := len(self._corpus) - len(order):
            log.warning(
                "%s: the ordering %s leaves out the last %d sequences.", self._options.name, mode.name, left_out
            )
        if self._options.unique_seq_tags:
            order = order[np.sort(np.unique(self._tag_ids[order], return_index=True)[1])]
        if self._options.partition_epoch > 1:
            self._last_pass = (key, order)
        return order

    def _sort_lengths(self) -> Array:
        return self._corpus.sort_lengths if self._lengths_from_file is None else self._lengths_from_file

    @cached_property
    def _tag_ids(self) -> Indices:
        return self._corpus.tag_ids()

    def _read_filter(self) -> NDArray[np.bool_]:
        path = self._options.seq_list_filter_file or ""
        tags = read_tag_list(path)
        found = self._corpus.lookup(tags)
        unknown = [tags[i] for i in np.flatnonzero(found < 0).tolist()]
        if len(unknown) == len(tags):
            raise UserError(
                f"No tag in {path} is in the dataset. The list has {examples(tags)}; "
                f"the dataset has {examples(self._corpus.tags[:3])}. Use a list that was made for this corpus."
            )
        if unknown:
            name = self._options.name
            log.warning(
                "%s: %d of %d tags in %s match nothing: %s.", name, len(unknown), len(tags), path, examples(unknown)
            )
        return np.isin(self._tag_ids, self._tag_ids[found[found >= 0]])

    def _read_lengths(self) -> Array:
        path = self._options.seq_order_seq_lens_file or ""
        lengths = read_tag_lengths(path)
        if missing := [tag for tag in self._corpus.tags if tag not in lengths]:
            raise UserError(f"{path} has no length for {len(missing)} sequences: {examples(missing)}. Add them.")
        return np.array([lengths[tag] for tag in self._corpus.tags])


def _part(order: Indices, index: int, count: int) -> Indices:
    size, longer = divmod(len(order), count)
    start = index * size + min(index, longer)
    return order[start : start + size + (index < longer)]
