"""Bliss lexicons: the phonemes, and the pronunciations of each word."""

import io
from collections.abc import Iterator
from xml.etree import ElementTree

import attrs

from returnn_core import UserError
from returnn_core.kit import FilePath, read_bytes

MAX_LEXICON_BYTES = 1 << 30

Pronunciations = list[list[str]]


@attrs.frozen
class Lexicon:
    phonemes: list[str]
    words: dict[str, Pronunciations]


def read_lexicon(path: FilePath) -> Lexicon:
    lexicon = Lexicon([], {})
    for element in _entries(path):
        if element.tag == "phoneme":
            symbol = element.findtext("symbol", "").strip()
            if not symbol or symbol in lexicon.phonemes:
                raise UserError(
                    f"{path}, phoneme {len(lexicon.phonemes) + 1}: the symbol {symbol!r} is empty or listed twice. "
                    "Give each phoneme a <symbol> of its own."
                )
            lexicon.phonemes.append(symbol)
            continue
        pronunciations = [(phon.text or "").split() for phon in element.findall("phon")]
        for orth in element.findall("orth"):
            word = (orth.text or "").strip()
            known = lexicon.words.setdefault(word, pronunciations)
            # Several special lemmas may have an empty orth, which is no word.
            if word and known != pronunciations:
                raise UserError(f"{path}: two lemmas give {word!r} different pronunciations. Merge them into one.")
    return lexicon


def _entries(path: FilePath) -> Iterator[ElementTree.Element]:
    """The phonemes and lemmas. Each is emptied after its turn, as the whole tree takes ten times the file's size."""
    content = read_bytes(path, MAX_LEXICON_BYTES)
    try:
        for _, element in ElementTree.iterparse(io.BytesIO(content.lstrip())):
            if element.tag in ("phoneme", "lemma"):
                yield element
                element.clear()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UserError(f"{path} is not well-formed XML: {error}. Correct it, or restore the file.") from None
    if element.tag != "lexicon":
        raise UserError(f"{path}: the root element is <{element.tag}>. Name a Bliss lexicon, whose root is <lexicon>.")
