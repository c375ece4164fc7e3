"""Source and target files whose lines belong together, with a vocabulary for each data key."""

import os
from collections.abc import Mapping, Sequence
from functools import partial

import attrs
import numpy as np

from returnn_core import BadSequenceError, EpochContext, Seq, Stream, UserError, Vocabulary
from returnn_core.kit import Array, Indices
from returnn_core_datasets_text.computed_tags import ComputedTags, numbered_tags
from returnn_core_datasets_text.lines import Lines

_COUNTED_AT_ONCE = 1 << 14


@attrs.frozen
class Side:
    """The source or the target."""

    lines: Lines
    vocabularies: Mapping[str, Vocabulary]  # By data key: that of the words, then one for each further factor.
    postfix: str
    separator: str | None  # Between the factors of a word. None for plain words.

    def encode(self, index: int, line: bytes) -> dict[str, Array]:
        text = self.lines.decode(index, line)
        try:
            factors = zip(self.vocabularies.items(), self._factors(text), strict=True)
            return {key: np.array(vocab.get_seq_indices(words), np.int32) for (key, vocab), words in factors}
        except UserError as error:
            raise BadSequenceError(f"{self.lines.place(index)}: {error}") from None

    def word_counts(self) -> Array:
        counts = np.zeros(len(self.lines), np.int32)
        for first in range(0, len(counts), _COUNTED_AT_ONCE):
            indices = np.arange(first, min(first + _COUNTED_AT_ONCE, len(counts)))
            texts = (line.decode(errors="replace") for line in self.lines.read(indices))
            counts[indices] = [len(self._words(text)) for text in texts]
        return counts

    def _words(self, text: str) -> list[str]:
        if self.separator is None:
            return (text.strip() + self.postfix).split()
        words = text.split()
        if self.postfix.strip():
            words.append(self.separator.join([self.postfix.strip()] * len(self.vocabularies)))
        return words

    def _factors(self, text: str) -> list[list[str]]:
        """The tokens for each data key."""
        words = self._words(text)
        if len(self.vocabularies) == 1:
            return [words]
        factors: list[list[str]] = [[] for _ in self.vocabularies]
        for word in words:
            parts = word.split(self.separator)
            if len(parts) != len(factors):
                raise UserError(
                    f"{word!r} has {len(parts)} factors. Give it one for each of {list(self.vocabularies)}, "
                    f"with {self.separator!r} between them."
                )
            for tokens, part in zip(factors, parts, strict=True):
                tokens.append(part)
        return factors


class ParallelText:
    """A `Source` over a source side and, if there is one, a target side."""

    def __init__(self, sides: Sequence[Side]) -> None:
        self._sides = sides
        source, target = sides[0].lines, sides[-1].lines
        if len(source) != len(target):
            raise UserError(
                f"{source.name} has {len(source)} lines, but {os.path.basename(target.name)} has {len(target)}. "
                "Give each source line one target line; empty lines count."
            )
        self.streams = {}
        for side in sides:
            for key, vocabulary in side.vocabularies.items():
                self.streams[key] = Stream("int32", sparse=True, dim=vocabulary.num_labels, labels=vocabulary.labels)

    def __len__(self) -> int:
        return len(self._sides[0].lines)

    def tags(self) -> ComputedTags:
        return ComputedTags(len(self), partial(numbered_tags, "line-"))

    def fingerprint(self) -> list[int]:
        return [side.lines.fingerprint() for side in self._sides]

    def sort_lengths(self) -> Array:
        return self._sides[0].word_counts()

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        seqs = [Seq(tag, {}) for tag in self.tags().take(indices)]
        for side in self._sides:
            for seq, index, line in zip(seqs, indices.tolist(), side.lines.read(indices), strict=True):
                seq.data.update(side.encode(index, line))
        return seqs
