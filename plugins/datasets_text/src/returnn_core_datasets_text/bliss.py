"""The transcriptions in a Bliss XML corpus, parsed as a stream."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO, NoReturn
from xml.parsers import expat

from returnn_core import UserError
from returnn_core.kit import log

MAX_NESTING = 100
_BLOCK_BYTES = 1 << 20
_OPENING = re.compile(r"\s*(?:<!--.*?-->\s*)*+<(?:\?xml\s|!DOCTYPE\s+corpus|corpus[\s/][^>]*>|corpus>\s*<)", re.S)


def is_bliss(head: bytes, name: str) -> bool:
    """Goes by the first bytes too, but lines of text may well start with something like `<s>`."""
    encoding = "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return name.endswith((".xml", ".xml.gz")) or bool(_OPENING.match(head.decode(encoding, errors="replace")))


def bliss_lines(file: BinaryIO, name: str) -> Iterator[bytes]:
    """Blocks of UTF-8 with one line per segment."""
    reader = _Reader(name)
    block = file.read(_BLOCK_BYTES)
    # XML allows nothing before its declaration, but people leave blank lines there.
    block = block.removeprefix(codecs.BOM_UTF8)
    reader.lines_before = block[: len(block) - len(block.lstrip())].count(b"\n")
    block = block.lstrip()
    while True:
        if texts := reader.feed(block):
            yield "".join(f"{text}\n" for text in texts).encode()
        if not block:
            return
        block = file.read(_BLOCK_BYTES)


class _Reader:
    def __init__(self, name: str) -> None:
        self.lines_before = 0
        self._name = name
        self._open_elements: list[str] = []
        self._texts: list[str] = []
        self._orth: list[str] | None = None  # The text of the current segment's first `orth`.
        self._orth_depth: int | None = None  # While inside that element, how many enclose it.
        self._warned: set[str] = set()
        self._parser = expat.ParserCreate()
        self._parser.buffer_text = True
        self._parser.StartElementHandler, self._parser.EndElementHandler = self._start, self._end
        self._parser.CharacterDataHandler = self._characters
        # Entities can blow up in size or pull in other files.
        self._parser.EntityDeclHandler = self._parser.SkippedEntityHandler = self._refuse_entity

    def feed(self, block: bytes) -> list[str]:
        """The texts of the segments that end in `block`. An empty block ends the file."""
        try:
            self._parser.Parse(block, not block)
        except (expat.ExpatError, LookupError, ValueError) as error:
            problem = expat.ErrorString(error.code) if isinstance(error, expat.ExpatError) else error
            self._fail(f"{problem}. Correct the XML, or restore the file.")
        texts, self._texts = self._texts, []
        return texts

    def _start(self, element: str, _attributes: object) -> None:
        path = self._open_elements
        if not path and element != "corpus":
            self._fail(f"the root element is <{element}>. Name a Bliss file, whose root is <corpus>.")
        if len(path) >= MAX_NESTING:
            self._fail(f"elements are nested more than {MAX_NESTING} deep. Is it the right file?")
        if element == "include":
            self._warn_once("<include> is not followed. List that file in corpus_file.")
        if element == "segment":
            self._orth = None
        if element == "orth" and path[-1] == "segment" and self._orth is None:
            self._orth, self._orth_depth = [], len(path)
        path.append(element)

    def _characters(self, text: str) -> None:
        if self._orth_depth is not None and self._orth is not None:
            self._orth.append(text)

    def _end(self, element: str) -> None:
        self._open_elements.pop()
        if self._orth_depth == len(self._open_elements):
            self._orth_depth = None
        if element == "segment":
            if self._orth is None:
                self._warn_once("this segment has no <orth>. It and any others like it get an empty text.")
            self._texts.append(" ".join("".join(self._orth or ()).split()))

    def _refuse_entity(self, entity: str, *_: object) -> None:
        self._fail(f"the entity {entity!r} is not supported. Write out its text.")

    def _place(self) -> str:
        return f"{self._name}, line {self._parser.CurrentLineNumber + self.lines_before}"

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s: %s", self._place(), message)

    def _fail(self, message: str) -> NoReturn:
        raise UserError(f"{self._place()}: {message}") from None
