"""ConcatDataset: the epochs of several datasets, one after another."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import attrs
import numpy as np

from returnn_core import Dataset, UserError
from returnn_core.kit import Corpus, DatasetOptions, Epoch, Indices, PackedStrings, try_each
from returnn_core_datasets_meta.members import cut_epoch, open_leader, stream_difference, warn_of_idle_options
from returnn_core_datasets_meta.mixed import Schedule, known_sizes, mix
from returnn_core_datasets_meta.taking_turns import TurnStream, earliest


class ConcatDataset(Dataset):
    def __init__(self, options: DatasetOptions, *, datasets: Sequence[Any]) -> None:
        super().__init__(options)
        options.refuse(
            *("seq_ordering", "seq_list_filter_file", "unique_seq_tags", "epoch_wise_filter"),
            remedy="Set it on the members, or use a CombinedDataset.",
        )
        warn_of_idle_options(self, "fixed_random_seed", "seq_order_seq_lens_file", where="on the members")
        if not isinstance(datasets, list | tuple) or not datasets:
            raise UserError(f"datasets is {datasets!r:.80}. Give a list of one or more datasets.")
        first, *others = try_each(lambda n: open_leader(self, datasets[n], str(n)), range(len(datasets)))
        self.streams = first.streams
        for member in others:
            # As in RETURNN, dtypes may differ; batches then take the wider one.
            found = {k: attrs.evolve(s, dtype=self.streams.get(k, s).dtype) for k, s in member.streams.items()}
            if difference := stream_difference(found, self.streams):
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
        return None if None in counts else self.options.partition_epoch * max(filter(None, counts))

    def plan(self, number: int) -> Epoch:
        full_epoch = (number - 1) // self.options.partition_epoch + 1
        parts = try_each(lambda member: member.epoch(full_epoch), self.members)
        if (sizes := known_sizes(parts)) is None:
            self.options.refuse("partition_epoch", "repeat_epoch", remedy="Set it on the members of unknown size.")
            return TurnStream(self, number, parts, lambda: earliest)
        positions = cut_epoch(self.options, sum(sizes), number)
        epoch = mix(self, number, parts, Schedule.chained(sizes).at(positions))
        if self.corpus is not None:
            known = [p.indices + first for p, first in zip(parts, self._starts, strict=False) if p.indices is not None]
            epoch.indices = np.concatenate(known)[positions] if len(known) == len(parts) else None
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


def _joined_corpus(corpora: Sequence[Corpus]) -> Corpus:
    can_sort = all(corpus.has_sort_lengths for corpus in corpora)
    return Corpus(
        sum(map(len, corpora)),
        lambda: PackedStrings.of(chain.from_iterable(corpus.tags for corpus in corpora)),
        (lambda: np.concatenate([corpus.sort_lengths for corpus in corpora])) if can_sort else None,
    )
