"""The epochs of `map_seq`, which leaves every sequence at its position."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TypeAlias

import numpy as np

from returnn_core import BadSequenceError, Dataset, EpochContext, Seq
from returnn_core.kit import Epoch, IndexedEpoch, Indices, SkipBudget, count_repeats, ordered_map
from returnn_core_datasets_meta.streams import Numbered, NumberedStream

MapEach: TypeAlias = Callable[[Sequence[tuple[int, Seq]], EpochContext], list[Seq]]


class _Apply:
    def __init__(self, dataset: Dataset, inner: Epoch, map_each: MapEach) -> None:
        self._inner, self._map_each, self._seed = inner, map_each, dataset.options.seed(inner.number)
        self._repeats = None if inner.indices is None else count_repeats(inner.indices)

    def __call__(self, numbered: Sequence[tuple[int, Seq]]) -> list[Seq]:
        inner, positions = self._inner, np.array([position for position, _ in numbered], np.int64)
        # Without corpus indices, only the position tells the repeats of a sequence apart.
        repeats = positions if inner.indices is None else None if self._repeats is None else self._repeats[positions]
        inputs = [(at, Seq(seq.tag, seq.data, inner.complete_frac(at, seq))) for at, seq in numbered]
        outputs = self._map_each(inputs, EpochContext(inner.number, self._seed, repeats))
        return [Seq(new.tag, new.data, old.complete_frac) for new, (_, old) in zip(outputs, numbered, strict=True)]


class MappedEpoch(IndexedEpoch):
    def __init__(self, dataset: Dataset, inner: IndexedEpoch, map_each: MapEach, readers: int) -> None:
        super().__init__(dataset, inner.number, len(inner))
        self._inner, self._apply = inner, _Apply(dataset, inner, map_each)
        self.min_threads = inner.min_threads + readers

    def read(self, positions: Indices) -> list[Seq]:
        return self._apply(list(zip(positions.tolist(), self._inner.read(positions), strict=True)))

    def tags(self, positions: Indices) -> list[str]:
        return self._inner.tags(positions)


class MappedStream(NumberedStream):
    def __init__(self, dataset: Dataset, inner: Epoch, map_each: MapEach, readers: int) -> None:
        super().__init__(dataset, inner.number, inner.size)
        self._inner, self._apply, self._readers = inner, _Apply(dataset, inner, map_each), readers

    def produce(self, start: int, threads: int | None) -> Numbered:
        budget = SkipBudget(self)
        with (
            closing(self._inner.numbered(start, threads)) as inputs,
            closing(ordered_map(self._try, inputs, self._readers)) as results,
        ):
            for position, result in results:
                if isinstance(result, BadSequenceError):
                    budget.spend([result])
                else:
                    yield position, result

    def _try(self, numbered: tuple[int, Seq]) -> tuple[int, Seq | BadSequenceError]:
        try:
            return numbered[0], self._apply([numbered])[0]
        except BadSequenceError as error:
            return numbered[0], error
