"""MultiEpochDataset: several epochs of another dataset as one."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from returnn_core import Dataset, Seq
from returnn_core.kit import (
    ORDER_OPTIONS,
    DatasetOptions,
    Epoch,
    IndexedEpoch,
    Indices,
    Numbered,
    StreamEpoch,
    whole_number,
)
from returnn_core_datasets_meta.members import open_leader, warn_of_idle_options
from returnn_core_datasets_meta.mixed import Schedule, mix


class MultiEpochDataset(Dataset):
    """With m = `multi_epoch`, epoch e is the member's epochs (e - 1) m + 1 to e m, one after another."""

    def __init__(self, options: DatasetOptions, *, dataset: Any, multi_epoch: int) -> None:
        super().__init__(options)
        warn_of_idle_options(self, *ORDER_OPTIONS, "fixed_random_seed", where="on the dataset inside")
        self._count = whole_number(multi_epoch, "multi_epoch", 1)
        self._member = open_leader(self, dataset, "dataset")
        self.streams, self.corpus = self._member.streams, self._member.corpus

    @property
    def target_keys(self) -> Sequence[str]:
        return self._member.target_keys

    @property
    def epochs_per_pass(self) -> int | None:
        inner = self._member.epochs_per_pass
        return inner and math.ceil(inner / self._count)

    def plan(self, number: int) -> Epoch:
        numbers = self._inner_numbers(number)
        first = self._member.epoch(numbers[0])
        # Without a corpus, each epoch may open other files. Then only one is planned at a time.
        if self.corpus is None or not isinstance(first, IndexedEpoch):
            return StreamEpoch(self, number, partial(self._one_by_one, first))
        parts = [first, *map(self._member.epoch, numbers[1:])]
        return mix(self, number, parts, Schedule.chained([part.size or 0 for part in parts]))

    def select(self, number: int, indices: Indices) -> Epoch:
        inner = self._member.epoch(self._inner_numbers(number)[0], seq_order=indices)
        return self._played_once(inner, number, len(indices))

    def select_tags(self, number: int, tags: Sequence[str]) -> Epoch:
        inner = self._member.epoch(self._inner_numbers(number)[0], seq_list=tags)
        return self._played_once(inner, number, len(tags))

    def can_reshard_after(self, number: int) -> bool:
        return self._member.can_reshard_after(number * self._count)

    def visit(self, number: int, function: Callable[[Dataset, int], Any]) -> list[Any]:
        return [function(self, number), *self._member.visit(self._inner_numbers(number)[0], function)]

    def fingerprint(self, number: int) -> dict[str, Any]:
        return {"multi_epoch": self._count}

    def _inner_numbers(self, number: int) -> range:
        return range((number - 1) * self._count + 1, number * self._count + 1)

    def _played_once(self, inner: Epoch, number: int, size: int) -> Epoch:
        epoch = mix(self, number, [inner], Schedule.chained([size]))
        epoch.indices = inner.indices
        return epoch

    def _one_by_one(self, first: Epoch, start: int, threads: int | None) -> Numbered:
        offset = 0
        for done in range(self._count):
            part = self._member.epoch(first.number + done) if done else first
            if part.size is not None and offset + part.size <= start:
                offset += part.size
                continue
            # Where the size is unknown, only reading tells the offset of the next part.
            size = 0
            with closing(part.numbered(max(start - offset, 0) if part.size else 0, threads)) as numbered:
                for position, seq in numbered:
                    size = position + 1
                    if offset + position >= start:
                        frac = part.complete_frac(position, seq)
                        yield offset + position, Seq(seq.tag, seq.data, frac and (done + frac) / self._count)
            offset += part.size or size
