"""LmDataset's own way from text to symbols, which is older than vocabularies."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from returnn_core import UserError, Vocabulary
from returnn_core.kit import FilePath, error_context, log, read_text, require_file

MAX_SYMBOL_FILE_BYTES = 256 << 20
_DELETED = str.maketrans("", "", "(){}")


class Orthography(Vocabulary):
    """Characters or words, with bracketed events such as `[noise]`, replacements and end symbols."""

    def __init__(
        self,
        symbols_file: FilePath,
        *,
        has_ids: bool,
        replace_map_file: FilePath | None,
        word_based: bool,
        word_end_symbol: str | None,
        seq_end_symbol: str | None,
        replace_unknown: bool,
        unknown_symbol: str | None,
        unknown_to_log: float,
    ) -> None:
        ids = None
        if has_ids:
            ids = _read_id_lines(symbols_file)
        if ids:
            with error_context(str(symbols_file)):
                super().__init__(labels=ids, unknown_label=None)
        else:
            super().__init__(symbols_file, unknown_label=None)
        self._origin = str(symbols_file)
        self._word_based = word_based
        self._replace_unknown = replace_unknown
        self._unknown_symbol = unknown_symbol
        self._unknown_to_log = unknown_to_log
        self._logged: set[str] = set()
        self._replacements = {
            symbol: _split_symbols(text, word_based) for symbol, text in _read_replace_map(replace_map_file).items()
        }
        word_end = None
        self._gap = None  # The symbol between words, of which a run counts once.
        if not word_based:
            word_end = word_end_symbol
            self._gap = word_end or " "
        if word_end:
            self._replacements[" "] = [word_end]
        self._ending = [symbol for symbol in (word_end, seq_end_symbol) if symbol]
        with error_context("word_end_symbol or seq_end_symbol"):
            self.encode("")

    def split(self, text: str, random_state: np.random.RandomState) -> Iterable[str]:
        symbols = _split_symbols(" ".join(text.translate(_DELETED).split()), self._word_based) + self._ending
        if self._replacements:
            symbols = [new for symbol in symbols for new in self._replacements.get(symbol, (symbol,))]
        if not all(map(self.vocab.__contains__, symbols)):
            symbols = [new for symbol in symbols for new in self._listed(symbol)]
        gap = self._gap
        if gap:
            symbols = [now for before, now in zip([None, *symbols], symbols, strict=False) if not before == now == gap]
        return symbols

    def _listed(self, symbol: str) -> Sequence[str]:
        if symbol in self.vocab:
            return [symbol]
        if not self._replace_unknown:
            raise UserError(f"{symbol!r} is not in {self._origin}. Add it, or set auto_replace_unknown_symbol=True.")
        unknown = self._unknown_symbol
        if unknown and unknown not in self.vocab:
            raise UserError(f"{self._origin} has neither {symbol!r} nor the unknown_symbol {unknown!r}. Add one.")
        if len(self._logged) < self._unknown_to_log and symbol not in self._logged:
            self._logged.add(symbol)
            log.info(
                "%r is not in %s and %s.", symbol, self._origin, f"becomes {unknown!r}" if unknown else "is left out"
            )
        return [unknown] if unknown else []


def _split_symbols(text: str, word_based: bool) -> list[str]:
    if "[" not in text:
        return text.split() if word_based else list(text)
    symbols, depth = [""], 0
    for character in text:
        if depth:
            symbols[-1] += character.upper()
        elif character == "[" or not word_based:
            symbols.append(character)
        elif character.isspace():
            symbols.append("")
        else:
            symbols[-1] += character
        depth = max(depth + (character == "[") - (character == "]"), 0)
    return [symbol for symbol in symbols if symbol]


def _read_id_lines(path: FilePath) -> Mapping[str, int] | None:
    """The ids in a file of `symbol id` lines. None if it is a dict instead, pickled or written out."""
    name = require_file(path)
    if name.endswith((".pkl", ".pkl.gz")):
        return None
    text = read_text(name, MAX_SYMBOL_FILE_BYTES)
    if re.match(r"\s*\{(?![ \t]+\d+[ \t]*\n)", text):
        return None
    ids: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        match = re.fullmatch(r"[ \t]*([^ \t]+)[ \t]+([0-9]{1,18})[ \t]*", line)
        if match:
            if match[1] in ids:
                raise UserError(f"{name}, line {number}: {match[1]!r} is listed twice. Remove one.")
            ids[match[1]] = int(match[2])
        elif line.strip():
            raise UserError(f"{name}, line {number}: found {line[:60]!r}. Write a symbol, a space and its id.")
    return ids


def _read_replace_map(path: FilePath | None) -> dict[str, str]:
    if not path:
        return {}
    remedy = 'Write it as JSON: {"symbol": "replacement", ...}.'
    try:
        texts = json.loads(read_text(path, MAX_SYMBOL_FILE_BYTES))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}. {remedy}") from None
    except RecursionError:
        texts = None
    if not isinstance(texts, dict) or not all(isinstance(text, str) for text in texts.values()):
        raise UserError(f"{path} does not map symbols to texts. {remedy}")
    return texts
