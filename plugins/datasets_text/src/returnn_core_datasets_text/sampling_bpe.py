"""Subwords drawn at random among those that spell a word."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from returnn_core import UserError, Vocabulary
from returnn_core.kit import FilePath
from returnn_core_datasets_text.lattice import MAX_DEAD_END, Speller
from returnn_core_datasets_text.word_cache import WordCache

_CACHED_WORDS = 1 << 15


class SamplingBytePairEncoding(Vocabulary):
    """At each character, prefers to start a new piece with probability `breadth_prob`, and else a longer piece."""

    is_random = True

    def __init__(
        self,
        vocab_file: FilePath | None,
        breadth_prob: float,
        seq_postfix: Sequence[int] | None = None,
        label_postfix_merge_symbol: str | None = None,
        word_prefix_symbol: str | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(breadth_prob, int | float | np.number) or not 0 <= breadth_prob <= 1:
            raise UserError(f"breadth_prob is {breadth_prob!r}. Use a number from 0 to 1.")
        if label_postfix_merge_symbol and word_prefix_symbol:
            raise UserError("label_postfix_merge_symbol and word_prefix_symbol are both set. Remove one of them.")
        super().__init__(vocab_file, seq_postfix=seq_postfix, **options)
        if word_prefix_symbol and not any(label.startswith(word_prefix_symbol) for label in self.labels):
            raise UserError(
                f"No label in {self._origin} starts with word_prefix_symbol={word_prefix_symbol!r}. Correct it."
            )
        self.breadth_prob = breadth_prob
        self.word_prefix_symbol = word_prefix_symbol or ""
        self.label_postfix_merge_symbol = "" if word_prefix_symbol else label_postfix_merge_symbol or "@@"
        self._speller = Speller(self.labels, self.label_postfix_merge_symbol, self.word_prefix_symbol)
        self._lattices = WordCache(self._speller.lattice, _CACHED_WORDS)

    def split(self, text: str, random_state: np.random.RandomState) -> Iterable[str]:
        return [piece for word in text.split() for piece in self._sample(word, random_state)]

    def segmentations(self, word: str) -> Iterator[list[str]]:
        """Every way to write `word` with the labels."""
        return self._speller.spellings(word)

    def _sample(self, word: str, random_state: np.random.RandomState) -> list[str]:
        """What a depth-first search with one draw per state finds. Dead ends only use up their draws."""
        draw, breadth_prob = random_state.random_sample, self.breadth_prob
        state, pieces, spare_draws = self._lattices[word], [], MAX_DEAD_END
        while isinstance(state, list):
            first = 0 if draw() <= breadth_prob else -1
            piece, following = state[first]
            if isinstance(following, int):
                draw(min(following, spare_draws))
                spare_draws = max(spare_draws - following, 0)
                piece, following = state[~first]
            if piece is not None:
                pieces.append(piece)
            state = following
        if isinstance(state, str):
            return [*pieces, state]
        draw(state)
        if self.unknown_label is None:
            raise UserError(
                f"The labels in {self._origin} cannot spell {word!r}. Add its pieces, or set unknown_label."
            )
        return [self.unknown_label]
