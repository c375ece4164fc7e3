"""ConcatSeqsDataset: long sequences made of those of another dataset."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import attrs
import numpy as np

from returnn_core import BadSequenceError, Dataset, Seq, UserError
from returnn_core.kit import (
    Array,
    Corpus,
    DatasetOptions,
    Epoch,
    FilePath,
    IndexedEpoch,
    Indices,
    Numbered,
    Ordering,
    PackedStrings,
    SkipBudget,
    StreamEpoch,
    cf,
    read_tag_lengths,
    read_tag_list,
    read_text,
)
from returnn_core_datasets_meta.concat_seqs_parts import Joiner
from returnn_core_datasets_meta.following import as_asked
from returnn_core_datasets_meta.members import open_follower, warn_of_ignored_order
from returnn_core_datasets_meta.tag_map import TagMap


class ConcatSeqsDataset(Dataset):
    """Each line of `seq_list_file` names the parts of one sequence."""

    corpus: Corpus

    def __init__(
        self,
        options: DatasetOptions,
        *,
        dataset: Any,
        seq_list_file: FilePath,
        seq_len_file: FilePath,
        seq_tag_delim: str = ";",
        remove_in_between_postfix: Mapping[str, int] | None = None,
        repeat_in_between_last_frame_up_to_multiple_of: Mapping[str, int] | None = None,
        pad_narrow_data_to_multiple_of_target_len: Mapping[str, tuple[str, int]] | None = None,
        use_cache_manager: bool = False,
    ) -> None:
        super().__init__(options)
        if not isinstance(seq_tag_delim, str) or not seq_tag_delim:
            raise UserError(f"seq_tag_delim is {seq_tag_delim!r}. Use the text that stands between tags, such as ';'.")
        if use_cache_manager:
            seq_list_file, seq_len_file = cf(seq_list_file), cf(seq_len_file)
        self._list_file, self._len_file, self._delimiter = seq_list_file, seq_len_file, seq_tag_delim
        groups = list(filter(None, map(self._split, read_tag_list(seq_list_file))))
        self._lengths_by_tag = read_tag_lengths(seq_len_file)
        self._bounds = np.cumsum([0, *map(len, groups)])
        tags = PackedStrings.of(map(seq_tag_delim.join, groups))
        part_tags = PackedStrings.of(tag for group in groups for tag in group)

        member = open_follower(self, dataset, "dataset")
        warn_of_ignored_order(member, deciding=self)
        self.streams = member.streams
        self.joiner = Joiner(
            self.name,
            self.streams,
            remove_in_between_postfix,
            repeat_in_between_last_frame_up_to_multiple_of,
            pad_narrow_data_to_multiple_of_target_len,
        )
        self._parts = TagMap(Corpus(len(part_tags), lambda: part_tags), member)
        self.corpus = Corpus(len(tags), lambda: tags, self._sort_lengths)
        self._ordering = Ordering(options, self.corpus)

    @property
    def target_keys(self) -> Sequence[str]:
        return self.members[0].target_keys

    def plan(self, number: int) -> Epoch:
        indices = self._ordering.indices(number)
        rows, bounds = _ranges(self._bounds, indices)
        unusable = rows[~self._parts.usable()[rows]]
        if len(unusable):
            raise UserError(
                f"{self._line_of(unusable.min())} is missing from {self._parts.member.name!r}, or stored there twice "
                f"({len(unusable)} of this epoch's {len(rows)} parts are). Correct the line or the data."
            )
        parts = self._parts.follow(number, rows)
        if isinstance(parts, IndexedEpoch):
            return _LongEpoch(self, parts, indices, bounds)
        produce = partial(_join_stream, self, parts, self._parts.wanted.tags_at(rows), indices, bounds)
        return StreamEpoch(self, number, produce, len(indices))

    def can_reshard_after(self, number: int) -> bool:
        return True

    def reorder(self, seq_ordering: str) -> bool:
        self.options = attrs.evolve(self.options, seq_ordering=seq_ordering)
        self._ordering = Ordering(self.options, self.corpus)
        return True

    def _split(self, line: str) -> list[str]:
        return [part.strip() for part in line.split(self._delimiter) if part.strip()]

    def _sort_lengths(self) -> Array:
        lengths = [self._lengths_by_tag.get(tag) for tag in self._parts.wanted.tags]
        if None in lengths:
            raise UserError(f"{self._line_of(lengths.index(None))} has no length in {self._len_file}. Add it there.")
        return np.add.reduceat(np.array(lengths), self._bounds[:-1])

    def _line_of(self, row: int) -> str:
        tag, name = self._parts.wanted.tags[int(row)], os.fspath(self._list_file)
        lines = read_tag_list(name) if name.endswith((".pkl", ".pkl.gz")) else read_text(name).split("\n")
        numbers = (n for n, line in enumerate(lines, 1) if tag in self._split(line.lstrip("\ufeff")))
        return f"{name}, line {next(numbers, '?')}: the tag {tag!r}"


def _ranges(bounds: Indices, groups: Indices) -> tuple[Indices, Indices]:
    """The rows of these groups, one group after another, and the bounds of the groups among them."""
    counts = bounds[groups + 1] - bounds[groups]
    new_bounds = np.concatenate([[0], np.cumsum(counts)])
    return np.arange(new_bounds[-1]) + np.repeat(bounds[groups] - new_bounds[:-1], counts), new_bounds


class _LongEpoch(IndexedEpoch):
    dataset: ConcatSeqsDataset

    def __init__(self, dataset: ConcatSeqsDataset, parts: IndexedEpoch, indices: Indices, bounds: Indices) -> None:
        super().__init__(dataset, parts.number, len(indices))
        self._parts, self._bounds, self.indices, self.min_threads = parts, bounds, indices, parts.min_threads

    def read(self, positions: Indices) -> list[Seq]:
        rows, bounds = _ranges(self._bounds, positions)
        parts = self._parts.read(rows)
        groups = zip(self.tags(positions), pairwise(bounds.tolist()), strict=True)
        return [self.dataset.joiner.join(tag, parts[start:stop]) for tag, (start, stop) in groups]

    def lengths(self) -> Mapping[str, Array]:
        return self.dataset.joiner.lengths(self._parts.lengths(), self._bounds)


def _join_stream(
    dataset: ConcatSeqsDataset,
    parts: Epoch,
    part_tags: list[str],
    lines: Indices,
    bounds: Indices,
    start: int,
    threads: int | None,
) -> Numbered:
    budget = SkipBudget(Epoch(dataset, parts.number))
    first = int(bounds[min(start, len(lines))])
    with closing(as_asked(parts, part_tags, first, threads)) as numbered:
        for position, group in groupby(numbered, lambda part: int(np.searchsorted(bounds, part[0], "right")) - 1):
            seqs = [seq for _, seq in group]
            if len(seqs) < bounds[position + 1] - bounds[position]:
                continue  # The member has skipped a part as unreadable, and said so.
            try:
                joined = dataset.joiner.join(dataset.corpus.tags[int(lines[position])], seqs)
            except BadSequenceError as error:
                budget.spend([error])
            else:
                yield position, joined
