"""ConcatDataset: the epochs of several datasets, one after another."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import attrs
import numpy as np

from returnn_core import Dataset, UserError
from returnn_core.kit import Corpus, DatasetOptions, Epoch, Indices, PackedStrings, try_each
from returnn_core_datasets_meta.members import cut_epoch, open_leader, streams_difference, warn_of_idle_options
from returnn_core_datasets_meta.mixed import Schedule, known_sizes, mix
from returnn_core_datasets_meta.taking_turns import earliest, take_turns


class ConcatDataset(Dataset):
    """The members have the same streams, and each makes its own order."""

    def __init__(self, options: DatasetOptions, *, datasets: Sequence[Any]) -> None:
        super().__init__(options)
        options.refuse(
            "seq_ordering", "seq_list_filter_file", "unique_seq_tags", "epoch_wise_filter",
            remedy="Set it on the members, or use a CombinedDataset.",
        )  # fmt: skip
        options.claim("partition_epoch", "repeat_epoch")
        warn_of_idle_options(self, "fixed_random_seed", "seq_order_seq_lens_file", where="on the members")
        if not isinstance(datasets, list | tuple) or not datasets:
            raise UserError(f"datasets is {datasets!r:.80}. Give a list of one or more datasets.")
        first, *others = try_each(lambda n: open_leader(self, datasets[n], str(n)), range(len(datasets)))
        self.streams = first.streams
        for member in others:
            # As in RETURNN, dtypes may differ; batches then take the wider one.
            found = {k: attrs.evolve(s, dtype=self.streams.get(k, s).dtype) for k, s in member.streams.items()}
            difference = streams_difference(found, self.streams)
            if difference:
                raise UserError(f"{member.name!r} has {difference} as {first.name!r} does. Give all the same streams.")
        corpora = [member.corpus for member in self.members if member.corpus is not None]
        self._starts = np.cumsum([0, *map(len, corpora)])
        if len(corpora) == len(self.members):
            self.corpus = _joined_corpus(corpora)

    @property
    def target_keys(self) -> Sequence[str]:
        return self.members[0].target_keys

    @property
    def epochs_per_pass(self) -> int | None:
        counts = [member.epochs_per_pass for member in self.members]
        if None in counts:
            return None
        return self.options.partition_epoch * max(filter(None, counts))

    def plan(self, number: int) -> Epoch:
        parts = try_each(lambda member: member.epoch(self._full_epoch(number)), self.members)
        sizes = known_sizes(parts)
        if sizes is None:
            self.options.refuse("partition_epoch", "repeat_epoch", remedy="Set it on the members of unknown size.")
            return take_turns(self, number, parts, lambda: earliest)
        positions = cut_epoch(self.options, sum(sizes), number)
        epoch = mix(self, number, parts, Schedule.chained(sizes).at(positions))
        if self.corpus is not None:
            known = [p.indices + first for p, first in zip(parts, self._starts, strict=False) if p.indices is not None]
            if len(known) == len(parts):
                epoch.indices = np.concatenate(known)[positions]
        return epoch

    def select(self, number: int, indices: Indices) -> Epoch:
        if self.corpus is None:
            return super().select(number, indices)
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        parts = [
            member.epoch(number, seq_order=indices[owners == owner] - self._starts[owner])
            for owner, member in enumerate(self.members)
        ]
        epoch = mix(self, number, parts, Schedule.of_owners(owners))
        epoch.indices = indices
        return epoch

    def can_reshard_after(self, number: int) -> bool:
        ends_pass = number % self.options.partition_epoch == 0
        return ends_pass and all(member.can_reshard_after(self._full_epoch(number)) for member in self.members)

    def visit(self, number: int, function: Callable[[Dataset, int], Any]) -> list[Any]:
        found = [function(self, number)]
        for member in self.members:
            found += member.visit(self._full_epoch(number), function)
        return found

    def _full_epoch(self, number: int) -> int:
        return (number - 1) // self.options.partition_epoch + 1


def _joined_corpus(corpora: Sequence[Corpus]) -> Corpus:
    def tags() -> PackedStrings:
        return PackedStrings.of(chain.from_iterable(corpus.tags for corpus in corpora))

    size = sum(map(len, corpora))
    if not all(corpus.has_sort_lengths for corpus in corpora):
        return Corpus(size, tags)
    return Corpus(size, tags, lambda: np.concatenate([corpus.sort_lengths for corpus in corpora]))
