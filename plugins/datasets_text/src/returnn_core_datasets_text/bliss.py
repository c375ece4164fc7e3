"""The transcriptions in a Bliss XML corpus, parsed as a stream."""

import codecs
import os
import re
from collections.abc import Iterator
from typing import BinaryIO, NoReturn
from xml.parsers import expat

from returnn_core import UserError
from returnn_core.kit import error_context, log, require_file
from returnn_core_datasets_text.reading import open_unpacked

MAX_NESTING = 100
MAX_INCLUDE_DEPTH = 50
_BLOCK_BYTES = 1 << 20
_OPENING = re.compile(r"\s*(?:<!--.*?-->\s*)*+<(?:\?xml\s|!DOCTYPE\s+corpus|corpus[\s/][^>]*>|corpus>\s*<)", re.S)


def is_bliss(head: str, name: str) -> bool:
    """Goes by the first characters too, but lines of text may well start with something like `<s>`."""
    return name.endswith((".xml", ".xml.gz")) or bool(_OPENING.match(head))


def bliss_lines(file: BinaryIO, name: str, depth: int = 0) -> Iterator[bytes]:
    """Blocks of UTF-8 with one line per segment, those of included files among them."""
    # XML allows nothing before its declaration, but people leave blank lines there.
    block = file.read(_BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
    blank = len(block) - len(block.lstrip())
    reader = _Reader(name, depth, lines_before=block.count(b"\n", 0, blank))
    yield reader.feed(block[blank:])
    while block:
        block = file.read(_BLOCK_BYTES)
        yield reader.feed(block)


class _Reader:
    def __init__(self, name: str, depth: int, lines_before: int) -> None:
        self._name = name
        self._depth = depth  # How many files include this one.
        self._lines_before = lines_before
        self._open_elements: list[str] = []
        self._lines: list[bytes] = []
        self._orth: list[str] | None = None  # The text of the current segment's first `orth`.
        self._orth_depth: int | None = None  # While inside that element, how many enclose it.
        self._has_warned = False
        self._parser = expat.ParserCreate()
        self._parser.buffer_text = True
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.CharacterDataHandler = self._characters
        # Entities can blow up in size or pull in other files.
        self._parser.EntityDeclHandler = self._parser.SkippedEntityHandler = self._refuse_entity

    def feed(self, block: bytes) -> bytes:
        """The lines of the segments that end in `block`. An empty block ends the file."""
        try:
            self._parser.Parse(block, not block)
        except expat.ExpatError as error:
            self._fail(f"{expat.ErrorString(error.code)}. Correct the XML, or restore the file.")
        except (LookupError, ValueError) as error:  # The declaration names an encoding that expat cannot use.
            self._fail(f"{error}. Correct the XML, or restore the file.")
        lines = b"".join(self._lines)
        self._lines.clear()
        return lines

    def _start(self, element: str, attributes: dict[str, str]) -> None:
        path = self._open_elements
        if not path and element != "corpus":
            self._fail(f"the root element is <{element}>. Name a Bliss file, whose root is <corpus>.")
        if len(path) >= MAX_NESTING:
            self._fail(f"elements are nested more than {MAX_NESTING} deep. Is it the right file?")
        if element == "include" and path[-1] in ("corpus", "subcorpus"):
            self._include(attributes.get("file", ""))
        if element == "segment":
            self._orth = None
        if element == "orth" and path[-1] == "segment" and self._orth is None:
            self._orth = []
            self._orth_depth = len(path)
        path.append(element)

    def _characters(self, text: str) -> None:
        if self._orth_depth is not None and self._orth is not None:
            self._orth.append(text)

    def _end(self, element: str) -> None:
        self._open_elements.pop()
        if self._orth_depth == len(self._open_elements):
            self._orth_depth = None
        if element == "segment":
            if self._orth is None and not self._has_warned:
                self._has_warned = True
                log.warning("%s: this segment has no <orth>. It and any like it get an empty text.", self._place())
            text = " ".join("".join(self._orth or ()).split())
            self._lines.append(f"{text}\n".encode())

    def _include(self, relative_path: str) -> None:
        if self._depth >= MAX_INCLUDE_DEPTH:
            self._fail(f"includes nest over {MAX_INCLUDE_DEPTH} deep. Does the file include itself?")
        with error_context(self._place()):
            name = require_file(os.path.join(os.path.dirname(self._name), relative_path))
        with open_unpacked(name) as file:
            self._lines.extend(bliss_lines(file, name, self._depth + 1))

    def _refuse_entity(self, entity: str, *_: object) -> None:
        self._fail(f"the entity {entity!r} is not supported. Write out its text.")

    def _place(self) -> str:
        return f"{self._name}, line {self._parser.CurrentLineNumber + self._lines_before}"

    def _fail(self, message: str) -> NoReturn:
        raise UserError(f"{self._place()}: {message}") from None
