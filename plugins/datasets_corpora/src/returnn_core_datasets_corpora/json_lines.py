"""Manifests in JSON Lines: checked once, kept compressed in memory, and parsed again for each read."""

import bisect
import io
import json
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any, Generic, TypeVar

import lz4.block  # type: ignore[import-untyped, unused-ignore]
import msgspec
from isal import igzip, igzip_lib

from returnn_core import UserError
from returnn_core.kit import FileStamp, open_text, read_text, require_file

T = TypeVar("T")
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e7)]

MAX_LINE_CHARACTERS = 64 << 20
MAX_LIST_BYTES = 1 << 30  # A manifest that is one JSON list has to be parsed at once.

_READ_CHARACTERS = 128 << 10
_BLOCK_BYTES = 32 << 10  # Enough to compress well, and little to unpack for one entry.
_ACCELERATION = 8  # Of LZ4: a quarter less time than its default, for a quarter more memory.


class JsonLines(Generic[T]):
    """The entries of a manifest, as structs of the type `kind`. Go through `scan` once, and then index it."""

    def __init__(self, path: str, kind: type[T]) -> None:
        self.path = require_file(path)
        self._kind = kind
        self._decode = msgspec.json.Decoder(kind, strict=False).decode
        self._unit = "line"
        self._blocks: list[bytes] = []
        self._first_entries = [0]
        self._first_lines = [1]

    def scan(self) -> Iterator[T]:
        return chain.from_iterable(self.scan_blocks())

    def scan_blocks(self) -> Iterator[list[T]]:
        stamp = FileStamp(self.path)
        for text in self._read_texts():
            content = io.BytesIO(self._encode(text))
            while lines := content.readlines(_BLOCK_BYTES):
                yield self._add_block(lines)
        stamp.check()

    def __len__(self) -> int:
        return self._first_entries[-1]

    def __getitem__(self, index: int) -> tuple[T, str]:
        """An entry, and its place for messages."""
        block = bisect.bisect_right(self._first_entries, index) - 1
        lines = io.BytesIO(lz4.block.decompress(self._blocks[block])).readlines()
        number, line = _filled(lines, self._first_lines[block])[index - self._first_entries[block]]
        return self._parse(line, number), self._place(number)

    def _add_block(self, lines: list[bytes]) -> list[T]:
        try:
            entries = list(map(self._decode, lines))
        except (msgspec.DecodeError, RecursionError):
            entries = [self._parse(line, number) for number, line in _filled(lines, self._first_lines[-1])]
        self._blocks.append(lz4.block.compress(b"".join(lines), "fast", acceleration=_ACCELERATION))
        self._first_entries.append(self._first_entries[-1] + len(entries))
        self._first_lines.append(self._first_lines[-1] + len(lines))
        return entries

    def _place(self, number: int) -> str:
        return f"{self.path}, {self._unit} {number}"

    def _read_texts(self) -> Iterator[str]:
        """Texts of whole lines."""
        # The standard library's gzip would take longer than all the parsing.
        opener: Any = igzip.open if self.path.endswith(".gz") else open
        try:
            with opener(self.path, "rb") as binary, open_text(binary, "surrogateescape") as file:
                text = file.read(_READ_CHARACTERS)
                if text.lstrip().startswith("["):
                    yield from self._read_list()
                    return
                while text:
                    rest = file.readline(MAX_LINE_CHARACTERS)
                    if len(rest) == MAX_LINE_CHARACTERS:
                        place = self._place(self._first_lines[-1] + text.count("\n"))
                        raise UserError(f"{place} is longer than {MAX_LINE_CHARACTERS:,} characters. Is it a manifest?")
                    yield text + rest
                    text = file.read(_READ_CHARACTERS)
        except (OSError, EOFError, UnicodeError, igzip_lib.IsalError) as error:  # type: ignore[misc]
            raise UserError(f"Cannot read {self.path}: {error}. Restore the file or create it again.") from None

    def _read_list(self) -> Iterator[str]:
        self._unit = "entry"
        try:
            entries = json.loads(read_text(self.path, MAX_LIST_BYTES))
        except (ValueError, RecursionError) as error:
            raise UserError(f"{self.path} is not a valid JSON list: {error}. Correct it.") from None
        for entry in entries:
            yield json.dumps(entry) + "\n"

    def _encode(self, text: str) -> bytes:
        try:
            return text.replace("\n\ufeff", "\n").removeprefix("\ufeff").encode()  # Joined files have marks inside.
        except UnicodeEncodeError as error:
            place = self._place(self._first_lines[-1] + text.count("\n", 0, error.start))
            raise UserError(f"{place}: this is not UTF-8 text. Save it as UTF-8, or as .gz if it is gzipped.") from None

    def _parse(self, line: bytes, number: int) -> T:
        try:
            try:
                return self._decode(line)
            except msgspec.DecodeError:  # Python writes NaN, which is not JSON, and may be in a field that we ignore.
                return msgspec.convert(json.loads(line.decode()), self._kind, strict=False)
        except msgspec.ValidationError as error:
            raise UserError(f"{self._place(number)}: {error}. Correct the entry.") from None
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", error)
            raise UserError(
                f"{self._place(number)}: invalid JSON ({problem}). Write one whole JSON object on each line."
            ) from None


def first_entry(path: str) -> dict[str, Any]:
    """Empty if the manifest is."""
    return next(JsonLines(path, dict[str, Any]).scan(), {})


def _filled(lines: list[bytes], first: int) -> list[tuple[int, bytes]]:
    return [(number, line) for number, line in enumerate(lines, first) if not line.isspace()]
