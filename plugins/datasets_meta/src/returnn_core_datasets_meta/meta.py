"""MetaDataset: joins the keys of several datasets by tag."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import attrs
import numpy as np

from returnn_core import Dataset, UserError
from returnn_core.kit import (
    Array,
    Corpus,
    DatasetOptions,
    Epoch,
    FilePath,
    IndexedEpoch,
    Indices,
    Ordering,
    examples,
    log,
    require_file,
    suggest,
    try_each,
)
from returnn_core_datasets_meta.joined import DataMap, JoinedEpoch, join_streams
from returnn_core_datasets_meta.members import (
    checked_dict,
    is_pair,
    member_stream,
    open_follower,
    open_leader,
    tags_to_follow,
    time_lengths,
    warn_of_ignored_order,
    with_dims,
)
from returnn_core_datasets_meta.meta_files import read_data_lengths, read_tag_lists
from returnn_core_datasets_meta.tag_map import TagMap


class MetaDataset(Dataset):
    """One member leads: the control dataset, or else the source of `data`. The others follow its tags."""

    def __init__(
        self,
        options: DatasetOptions,
        *,
        datasets: Mapping[str, Any],
        data_map: DataMap,
        seq_order_control_dataset: str | None = None,
        seq_list_file: FilePath | Mapping[str, FilePath] | None = None,
        seq_lens_file: FilePath | None = None,
        data_dims: Mapping[str, Any] | None = None,
        data_dtypes: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(options)
        control = seq_order_control_dataset or None
        self._data_map = _checked_map(data_map, checked_dict(datasets, "datasets", "{name: dataset}"))
        self._leader = _leader(control, self._data_map, datasets)
        names = dict.fromkeys([self._leader, *(name for name, _ in self._data_map.values())])

        def open_named(name: str) -> Dataset:
            if name == control:
                return open_leader(self, datasets[name], name)
            return open_follower(self, datasets[name], name)

        self._members = dict(zip(names, try_each(open_named, names), strict=True))
        streams = {key: member_stream(self._members[name], sub) for key, (name, sub) in self._data_map.items()}
        self.streams = with_dims(streams, data_dims)
        self._seq_lens_file = seq_lens_file and require_file(seq_lens_file)
        self._maps = self._map_tags(seq_list_file, control)
        self._has_list_file = bool(seq_list_file)
        self._ordering: Ordering | None = None
        if control:
            self.corpus = self._members[control].corpus
        elif self._maps:
            rows = self._maps[self._leader].wanted
            self.corpus = Corpus(len(rows), lambda: rows.tags, self._sort_lengths)
            self._ordering = Ordering(options, self.corpus)
        else:
            raise UserError(
                f"The dataset {self._leader!r} has no complete list of tags to put in order. "
                f"Set seq_order_control_dataset={self._leader!r}, or give a seq_list_file."
            )
        self._missing_reported = False
        self._warn_of_ignored_options(data_dtypes)

    @property
    def _deciding(self) -> Dataset:
        """The dataset whose options make the order."""
        if self._ordering is not None:
            return self
        return self._members[self._leader]

    def plan(self, number: int) -> Epoch:
        if self._ordering is not None:
            epoch = self.select(number, self._ordering.indices(number))
        else:
            epoch = self._follow(number, self._members[self._leader].epoch(number))
        self._warn_of_missing_tags()
        return epoch

    def select(self, number: int, indices: Indices) -> Epoch:
        if not self._maps:
            return super().select(number, indices)
        return self._follow(number, self._maps[self._leader].follow(number, indices), indices)

    def select_tags(self, number: int, tags: Sequence[str]) -> Epoch:
        if self.corpus is not None:
            return super().select_tags(number, tags)
        return self._follow(number, self._members[self._leader].epoch(number, seq_list=tags), tags=tags)

    def can_reshard_after(self, number: int) -> bool:
        return self._ordering is not None or self._members[self._leader].can_reshard_after(number)

    def reorder(self, seq_ordering: str) -> bool:
        has_lengths = self._seq_lens_file or self.options.seq_order_seq_lens_file  # RETURNN's condition.
        if self._ordering is None or self.corpus is None or not has_lengths:
            return False
        self.options = attrs.evolve(self.options, seq_ordering=seq_ordering)
        self._ordering = Ordering(self.options, self.corpus)
        return True

    def _follow(
        self, number: int, lead: Epoch, rows: Indices | None = None, tags: Sequence[str] | None = None
    ) -> Epoch:
        """Join the others to the leader's epoch. `rows` or `tags` say what the leader was asked for, if anything."""
        asked = rows is not None or tags is not None
        if not asked and self._maps:
            if self.corpus is not None:
                rows = lead.indices
            if rows is None and self._has_list_file:
                rows = self._maps[self._leader].wanted.find(tags_to_follow(lead))
        with self._naming_the_leader():
            if rows is None:
                parts, expected, whole = self._follow_tags(number, lead, tags)
            else:
                parts, expected = self._follow_rows(number, lead, rows, asked)
                whole = {}
        indexed = {name: part for name, part in parts.items() if isinstance(part, IndexedEpoch)}
        epoch: Epoch
        if len(indexed) == len(self._members):
            epoch = JoinedEpoch(self, number, indexed, self._leader, self._data_map)
        else:
            epoch = join_streams(self, number, parts, self._leader, self._data_map, expected, whole)
        epoch.indices = rows
        return epoch

    def _follow_rows(
        self, number: int, lead: Epoch, rows: Indices, asked: bool
    ) -> tuple[dict[str, Epoch], dict[str, Sequence[str]]]:
        followers = [name for name in self._maps if name != self._leader]
        parts = {self._leader: lead}
        parts.update(try_each(lambda name: (name, self._maps[name].follow(number, rows)), followers))
        streams = [n for n, part in parts.items() if not isinstance(part, IndexedEpoch) and (asked or part is not lead)]
        return parts, {name: self._maps[name].wanted.tags_at(rows) for name in streams}

    def _follow_tags(
        self, number: int, lead: Epoch, tags: Sequence[str] | None
    ) -> tuple[dict[str, Epoch], dict[str, Sequence[str]], dict[str, tuple[Corpus, IndexedEpoch]]]:
        parts, whole = {self._leader: lead}, {}
        expected = {} if tags is None else {self._leader: tags}
        for name, member in list(self._members.items())[1:]:
            if tags is None and not isinstance(lead, IndexedEpoch) and member.corpus is not None:
                # Looking tags up as they come spares a second pass over the leader.
                everything = member.epoch(number, seq_order=np.arange(len(member.corpus)))
                if isinstance(everything, IndexedEpoch):
                    whole[name] = (member.corpus, everything)
                    continue
            if tags is None:
                tags = tags_to_follow(lead)
            parts[name] = member.epoch(number, seq_list=tags)
            if not isinstance(parts[name], IndexedEpoch):
                expected[name] = tags
        return parts, expected, whole

    @contextmanager
    def _naming_the_leader(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            origin = repr(self._members[self._leader].name)
            if self._has_list_file:
                origin = "seq_list_file"
            if self.corpus:
                origin += f", which has {len(self.corpus)} sequences"
            error.args = (f"{error} The tags come from {origin}.",)
            error.parts = tuple(f"{part} The tags come from {origin}." for part in error.parts)
            raise

    def _map_tags(self, seq_list_file: Any, control: str | None) -> dict[str, TagMap]:
        """A map for each member, or none at all if there is no complete list of tags."""
        corpus = self._members[self._leader].corpus
        if not seq_list_file:
            if corpus is None:
                return {}
            return {name: TagMap(corpus, member) for name, member in self._members.items()}
        lists = read_tag_lists(seq_list_file, self._members)
        if control and corpus is not None and list(corpus.tags) != list(lists[control]):
            raise UserError(
                f"seq_list_file {seq_list_file} has {len(lists[control])} tags, from {examples(lists[control][:3])} "
                f"on, but the control dataset {control!r} has {len(corpus)}, from {examples(corpus.tags[:3])} on. "
                "List exactly its tags in its order. To read a subset, give it a seq_list_filter_file."
            )
        return {
            name: TagMap(Corpus(len(tags), partial(lists.__getitem__, name)), self._members[name])
            for name, tags in lists.items()
        }

    def _sort_lengths(self) -> Array:
        tag_map = self._maps[self._leader]
        if self._seq_lens_file:
            return read_data_lengths(self._seq_lens_file, tag_map.wanted.tags)
        key = "data" if "data" in tag_map.member.streams else self._data_map["data"][1]
        rows = np.flatnonzero(tag_map.usable())  # A filter may still drop the others.
        lengths = np.zeros(len(tag_map.wanted), np.int64)
        lengths[rows] = time_lengths(tag_map.follow(1, rows), key, len(rows))
        return lengths

    def _warn_of_missing_tags(self) -> None:
        """Hours may pass before the sub-epoch that needs them."""
        deciding = self._deciding.options
        if not self._missing_reported and deciding.partition_epoch > 1 and not deciding.seq_list_filter_file:
            self._missing_reported = True
            for tag_map in self._maps.values():
                tag_map.warn_of_missing()

    def _warn_of_ignored_options(self, data_dtypes: Mapping[str, str] | None) -> None:
        deciding = self._deciding
        warn_of_ignored_order(self, deciding, "fixed_random_seed")
        for member in self.members:
            warn_of_ignored_order(member, deciding)
        for key, dtype in checked_dict(data_dtypes, "data_dtypes", "{key: dtype}").items():
            if key in self.streams and dtype != self.streams[key].dtype:
                log.warning("Dataset %r: data_dtypes is ignored; %r stays %s.", self.name, key, self.streams[key].dtype)


def _checked_map(data_map: Any, datasets: Mapping[str, Any]) -> DataMap:
    form = "{key: (dataset name, that dataset's key)}"
    if not checked_dict(data_map, "data_map", form):
        raise UserError(f"data_map is empty. Write it as {form}.")
    for key, source in data_map.items():
        if not is_pair(source):
            raise UserError(f"data_map has the entry {key!r}: {source!r}. Write it as {form}.")
        if source[0] not in datasets:
            raise UserError(f"data_map names the unknown dataset {source[0]!r}. {suggest(source[0], datasets)}")
    return {key: (name, sub_key) for key, (name, sub_key) in data_map.items()}


def _leader(control: str | None, data_map: DataMap, datasets: Mapping[str, Any]) -> str:
    if control and control not in list(datasets):
        raise UserError(f"seq_order_control_dataset is the unknown dataset {control!r}. {suggest(control, datasets)}")
    if not control and "data" not in data_map:
        raise UserError("data_map has no key 'data' whose dataset could lead. Set seq_order_control_dataset.")
    return control or data_map["data"][0]
