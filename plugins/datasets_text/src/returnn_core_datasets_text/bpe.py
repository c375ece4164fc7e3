"""Byte pair encoding with the merge files of subword-nmt."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from returnn_core import UserError, Vocabulary
from returnn_core.kit import FilePath, read_text
from returnn_core_datasets_text.lattice import Speller
from returnn_core_datasets_text.word_cache import WordCache

MAX_MERGE_FILE_BYTES = 256 << 20
_CACHED_WORDS = 1 << 18
_END = "</w>"
_JOINER = "@@"

_Pair = tuple[str, str]


class BytePairEncoding(Vocabulary):
    """Splits each word by the merges in `bpe_file`. All its pieces but the last end in `@@`."""

    def __init__(
        self, vocab_file: FilePath | None, bpe_file: FilePath, seq_postfix: Sequence[int] | None = None, **options: Any
    ) -> None:
        super().__init__(vocab_file, seq_postfix=seq_postfix, **options)
        self.bpe_file = bpe_file
        self._glued_end, self._ranks = _read_merges(bpe_file)
        self._halves = {left + right: (left, right) for left, right in reversed(self._ranks)}  # The best merge stays.
        self._listed = frozenset(self.labels)
        self._pieces = WordCache(self._split_word, _CACHED_WORDS)

    def split(self, text: str, random_state: np.random.RandomState) -> Iterable[str]:
        words, pieces = text.split(), self._pieces
        if "$" not in text:
            return chain.from_iterable(map(pieces.__getitem__, words))
        whole = _category_positions(words)
        return chain.from_iterable([word] if position in whole else pieces[word] for position, word in enumerate(words))

    def segmentations(self, word: str) -> Iterator[list[str]]:
        """Every way to write `word` with the labels, whatever the merges say."""
        return self._speller.spellings(word)

    @cached_property
    def _speller(self) -> Speller:
        return Speller(self.labels, _JOINER)

    def _split_word(self, word: str) -> list[str]:
        return list(self._listed_pieces(self._merge(word)))

    def _merge(self, word: str) -> list[str]:
        symbols = [*word[:-1], word[-1] + _END] if self._glued_end else [*word, _END]
        ranks = self._ranks
        while listed := [pair for pair in pairwise(symbols) if pair in ranks]:
            symbols = _merge_pair(symbols, *min(listed, key=ranks.__getitem__))
        last = symbols.pop().removesuffix(_END)
        if last:
            symbols.append(last)
        return symbols

    def _listed_pieces(self, symbols: list[str]) -> Iterator[str]:
        """The written pieces, with merges undone where their result is not a label."""
        pending = symbols[::-1]
        while pending:
            piece = pending.pop()
            written = piece + _JOINER if pending else piece
            halves = None
            if written not in self._listed:
                halves = self._undo(piece, is_last=not pending)
            if halves:
                pending += reversed(halves)
            else:
                yield written

    def _undo(self, piece: str, is_last: bool) -> _Pair | None:
        if not is_last:
            return self._halves.get(piece)
        left, right = self._halves.get(piece + _END, ("", ""))
        if right == _END:  # That merge only attached the end mark, so the one before it has to go too.
            return self._halves.get(piece)
        if right.endswith(_END):
            return left, right.removesuffix(_END)
        return None


def _merge_pair(symbols: list[str], left: str, right: str) -> list[str]:
    merged: list[str] = []
    for symbol in symbols:
        if symbol == right and merged and merged[-1] == left:
            merged[-1] = left + right
        else:
            merged.append(symbol)
    return merged


def _category_positions(words: list[str]) -> set[int]:
    """The words that are looked up whole: `$category`, and after it `{ its content` up to the closing brace."""
    positions: set[int] = set()
    in_braces = False
    for position, word in enumerate(words):
        in_braces = in_braces and not word.startswith("}")
        if len(word) > 1 and word.startswith("$"):
            positions.add(position)
            in_braces = in_braces or (position + 1 < len(words) and words[position + 1].startswith("{"))
        elif in_braces:
            positions.add(position)
    return positions


def _read_merges(path: FilePath) -> tuple[bool, dict[_Pair, int]]:
    """Whether the end mark is glued to the last character, and the rank of each pair, best first."""
    version = None
    ranks: dict[_Pair, int] = {}
    for number, line in enumerate(read_text(path, MAX_MERGE_FILE_BYTES).split("\n"), 1):
        place = f"{os.fspath(path)}, line {number}"
        symbols = re.findall(r"[^ \t]+", line)
        if line.lstrip().startswith("#version:") and not ranks and version is None:
            version = line.partition(":")[2].strip()
            if not re.fullmatch(r"0\.[12](\.0+)*", version):
                raise UserError(f"{place}: version {version!r} is not known. Use merges of version 0.1 or 0.2.")
        elif len(symbols) == 2:
            ranks.setdefault((symbols[0], symbols[1]), number)
        elif symbols:
            raise UserError(f"{place}: found {line[:60]!r}. Write one merge per line: two symbols and a space between.")
    if version is None and not ranks:
        raise UserError(f"{os.fspath(path)} lists no merges. Restore the file or create it again.")
    return (version or "").startswith("0.2"), ranks
