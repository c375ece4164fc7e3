"""Task12AXDataset: generated sequences for a test of working memory. A `Dataset`, as it makes its own epochs."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from returnn_core import Dataset, Seq, Stream, UserError
from returnn_core.kit import Corpus, DatasetOptions, Epoch, IndexedEpoch, Indices, Ordering

_SYMBOLS = "123ABCXYZ"


class Task12AXDataset(Dataset):
    def __init__(self, options: DatasetOptions, num_seqs: float | None = None) -> None:
        super().__init__(options)
        self.streams = {"data": Stream("float32", (len(_SYMBOLS),)), "classes": Stream("int32", sparse=True, dim=2)}
        self._asked_ordering = options.seq_ordering
        if num_seqs in (None, math.inf):
            self._ordering = None
            if self._mode(epoch=1) != "default":
                raise UserError(
                    f"An endless dataset cannot have the seq_ordering {self._mode(epoch=1)!r}. Set num_seqs."
                )
            options.refuse("seq_list_filter_file", "epoch_wise_filter", remedy="Set num_seqs.")
        elif isinstance(num_seqs, int | float | np.integer) and num_seqs >= 1 and num_seqs % 1 == 0:
            size = int(num_seqs)
            self.corpus = Corpus(size, lambda: [f"seq-{index}" for index in range(size)])
            self._ordering = Ordering(attrs.evolve(options, seq_ordering=self._mode), self.corpus)
        else:
            raise UserError(f"num_seqs is {num_seqs!r}. Use a whole number above 0, or leave it out for no end.")

    def plan(self, number: int) -> Epoch:
        return self.select(number, self._ordering.indices(number)) if self._ordering else _Endless(self, number)

    def select(self, number: int, indices: Indices) -> Epoch:
        return _Finite(self, number, indices)

    def _mode(self, **arguments: Any) -> str:
        """Evaluation sets ask for sorting by default, but lengths are unknown until the sequences are made."""
        mode = self._asked_ordering(**arguments) if callable(self._asked_ordering) else self._asked_ordering
        return "default" if mode in ("sorted", "sorted_reverse") else mode


class _Finite(IndexedEpoch):
    """Has random access: threads read it, and a resumed training jumps to its position."""

    indices: Indices

    def __init__(self, dataset: Dataset, number: int, indices: Indices) -> None:
        super().__init__(dataset, number, len(indices))
        self.indices = indices

    def read(self, positions: Indices) -> list[Seq]:
        seed = self.dataset.options.seed(self.number)
        return [_generate(seed, index) for index in self.indices[positions].tolist()]


class _Endless(Epoch):
    """A stream: a resumed training replays it."""

    def stream(self) -> Iterator[Seq]:
        options = self.dataset.options
        seed = options.seed(self.number)
        return (_generate(seed, index) for index in itertools.count(options.shard_index, options.num_shards))


def _generate(seed: int, index: int) -> Seq:
    text = _draw_text(np.random.RandomState([seed, index]))
    one_hot = np.eye(len(_SYMBOLS), dtype=np.float32)[[_SYMBOLS.index(symbol) for symbol in text]]
    return Seq(f"seq-{index}", {"data": one_hot, "classes": np.fromiter(_answers(text), np.int32)})


def _draw_text(generator: np.random.RandomState) -> str:
    def pick(*choices: str) -> str:
        return choices[generator.randint(len(choices))]

    length = generator.randint(10, 100)
    text = pick("", "1", "2")
    while len(text) < length:
        if generator.random_sample() < 0.5:
            text += pick("1", "2")
        if generator.random_sample() < 0.9:
            text += pick("AX", "BY")
        while generator.random_sample() < 0.5:
            text += pick(*_SYMBOLS)
    return text[:length]


def _answers(text: str) -> Iterator[bool]:
    """Whether each symbol completes AX after a 1, or BY after a 2."""
    digit = letter = ""
    for symbol in text:
        yield digit + letter + symbol in ("1AX", "2BY")
        if symbol in "12":
            digit = symbol
        elif symbol in "ABXY":
            letter = symbol
