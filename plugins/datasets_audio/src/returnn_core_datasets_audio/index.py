"""The index of an archive: a Python literal with a dict for each sequence, kept in packed columns.

Nearly every index has one entry per line, all with the same keys. A regular expression made for those keys checks such
lines and cuts out their values. Any other line, or any other layout, goes to the general parser.
"""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress
from typing import Any

import attrs
import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array, PackedStrings, decode_text, parse_literal

MAX_INDEX_BYTES = 1 << 30  # Some five million entries.
MAX_DURATION = 1e9  # Seconds. Keeps sort lengths within 64 bits.

_MAX_LINE_BYTES = 4 << 20  # A longer line is probably the whole index.
_FIELDS = ("text", "duration", "file", "seq_name")
_ESCAPE = r"""\\(?:[\\'"nrt]|x[0-9a-f]{2}|u(?!d[89a-f])[0-9a-f]{4})"""
_PLAIN = r"""['"]((?<=')[^'\\\n]++(?=')|(?<=")[^"\\\n]++(?="))['"]"""
_SINGLE, _DOUBLE = (rf"[^{quote}\\\n]*+(?:{_ESCAPE}[^{quote}\\\n]*+)*+" for quote in "'\"")
_NUMBER = r"(?:0|[1-9][0-9]{0,8})(?:\.[0-9]++)?+"
_CAPTURED = {
    "text": rf"""['"]((?<='){_SINGLE}(?=')|(?<="){_DOUBLE}(?="))['"]""",
    "duration": f"({_NUMBER})",
    "file": _PLAIN,
    "seq_name": _PLAIN,
}
_IGNORED = rf"""(?:'{_SINGLE}'|"{_DOUBLE}"|None|True|False|-?{_NUMBER})"""
_QUICKLY_CAPTURED = {
    "text": r"""['"]((?<=')[^']*+|(?<=")[^"]*+)['"]""",
    "duration": f"({_NUMBER})",
    "file": "'([^']++)'",
    "seq_name": "'([^']++)'",
}
_QUICKLY_IGNORED = rf"(?:None|'[^']*+'|{_NUMBER})"

Row = tuple[bytes, bytes, bytes, bytes]  # The values of _FIELDS. The text has its escapes; absent names are empty.


@attrs.frozen
class Index:
    tags: PackedStrings
    files: PackedStrings  # Empty where an entry has none.
    durations: Array
    _texts: bytes
    _text_starts: Array

    def text(self, entry: int) -> str:
        text = self._texts[self._text_starts[entry] : self._text_starts[entry + 1]].decode()
        if "\\" not in text:
            return text
        return text.encode("latin-1", "backslashreplace").decode("unicode_escape")


def read_index(blocks: Callable[[], Iterable[bytes]], name: str) -> Index:
    """`blocks` gives the file's content in pieces, anew on each call. Errors cite `name`."""
    try:
        return read_by_lines(blocks())
    except OtherLayout:
        return read_in_general(b"".join(blocks()), name)


def entry_line(entry: dict[str, Any]) -> str:
    """An entry as a line of an index. Refuses what could not be read back."""
    plain = {key: value.item() if isinstance(value, np.generic) else value for key, value in entry.items()}
    try:
        _row(plain)
    except ValueError as error:
        raise UserError(str(error)) from None
    parse_literal(repr(plain), "its entry in the index")
    return f"{plain!r},\n"


class OtherLayout(Exception):
    """The index may be sound or not. The general parser decides, and words the error."""


def read_in_general(content: bytes, name: str) -> Index:
    entries = parse_literal(decode_text(content, name), name)
    if not isinstance(entries, list) or not entries:
        raise UserError(f"{name} lists no sequences. Write it as [{{'text': ..., 'duration': ..., 'file': ...}}, ...].")
    rows = []
    for number, entry in enumerate(entries, start=1):
        try:
            rows.append(_row(entry))
        except ValueError as error:
            raise UserError(f"{name}, entry {number} of {len(entries)} ({entry!r:.120}): {error}") from None
    columns = _Columns()
    columns.extend(*zip(*rows, strict=True))
    return columns.index()


def read_by_lines(blocks: Iterable[bytes]) -> Index:
    columns, pattern = _Columns(), None
    for lines in _entry_lines(blocks):
        if lines.strip():
            pattern = pattern or _LinePattern(_parse_line(lines.lstrip().partition(b"\n")[0]))
            columns.extend(*pattern.columns(lines))
    if pattern is None:
        raise OtherLayout
    return columns.index()


def _entry_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Runs of whole lines from between the outer brackets, with a comma after the last entry."""
    pending, opened = b"", False
    for block in blocks:
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        pending += block
        if not opened and b"[" in pending:
            before, _, pending = pending.partition(b"[")
            if before.removeprefix(codecs.BOM_UTF8).strip():
                raise OtherLayout
            opened = True
        if opened:
            # The last two lines wait, as they may be the last entry and the closing bracket.
            cut = pending.rstrip().rpartition(b"\n")[0].rstrip().rfind(b"\n") + 1
            yield _checked(pending[:cut])
            pending = pending[cut:]
        if len(pending) > _MAX_LINE_BYTES:
            raise OtherLayout
    last, _, closing = pending.rstrip().rpartition(b"\n")
    if not opened or closing.strip() != b"]":
        raise OtherLayout
    yield _checked(last.rstrip().removesuffix(b",") + b",\n")


def _checked(lines: bytes) -> bytes:
    try:
        if b"\0" not in lines and (lines.isascii() or lines.decode()):
            return lines
    except UnicodeDecodeError:
        pass
    raise OtherLayout


def _parse_line(line: bytes) -> dict[Any, Any]:
    try:
        # The 0 proves that the line ends in a comma, and not in a comment or an open bracket.
        match parse_literal(f"[{line.decode()}\n0]", ""):
            case [dict() as entry, 0]:
                _row(entry)
                return entry
    except (UserError, ValueError):
        pass
    raise OtherLayout


class _LinePattern:
    def __init__(self, first_entry: dict[Any, Any]) -> None:
        keys = [key for key in first_entry if isinstance(key, str) and key.isidentifier()]
        pairs = ", ?".join(f"""(?:'{key}'|"{key}"): ?{_CAPTURED.get(key, _IGNORED)}""" for key in keys)
        self._careful = re.compile(rf"\s*+(?:\{{{pairs}\}},[ \t]*+(?:\n|\Z)|(.+))".encode())
        # For lines exactly as `repr` writes them. It overlooks backslashes and line ends in strings.
        pairs = ", ".join(f"'{key}': {_QUICKLY_CAPTURED.get(key, _QUICKLY_IGNORED)}" for key in keys)
        self._quick = re.compile(rf"\{{{pairs}\}},\n|((?s:.+))".encode())
        self._fields = [key for key in keys if key in _FIELDS]

    def columns(self, lines: bytes) -> list[list[bytes]]:
        rows = self._match(lines)
        values = list(chain.from_iterable(rows))
        width = len(self._fields) + 1
        by_field = {field: values[place::width] for place, field in enumerate(self._fields)}
        columns = [by_field.get(field) or [b""] * len(rows) for field in _FIELDS]
        other_lines = values[width - 1 :: width]
        for position in compress(range(len(rows)), other_lines):
            for column, value in zip(columns, _row(_parse_line(other_lines[position])), strict=True):
                column[position] = value
        return columns

    def _match(self, lines: bytes) -> list[tuple[bytes, ...]]:
        """For each line, the values of its fields, and last the line itself if it does not fit the pattern."""
        if b"\\" not in lines:
            rows = self._quick.findall(lines)
            line_ends = np.count_nonzero(np.frombuffer(lines, np.uint8) == ord("\n"))  # Faster than bytes.count.
            if len(rows) == line_ends and not rows[-1][-1]:
                return rows
        return self._careful.findall(lines.rstrip())


def _row(entry: Any) -> Row:
    """Raises ValueError, with a message for the user, for a malformed entry."""
    if not isinstance(entry, dict):
        raise ValueError("this is not a dict. Write it as {'text': ..., 'duration': ..., 'file': ...}.")
    for key in ("text", "duration"):
        if key not in entry:
            raise ValueError(f"{key!r} is missing. Add it, or correct its spelling.")
    text, duration, file, tag = map(entry.get, _FIELDS)
    if not isinstance(duration, int | float) or isinstance(duration, bool) or not 0 <= duration < MAX_DURATION:
        raise ValueError(f"the duration is {duration!r:.40}. Give the seconds, as a number that is 0 or more.")
    if not isinstance(text, str) or not isinstance(file, str | None) or not isinstance(tag, str | None):
        raise ValueError("'text', 'file' and 'seq_name' have to be strings. Put them in quotes.")
    if not file and not tag:
        raise ValueError("it has no name. Add 'seq_name' or 'file'.")
    if "\0" in f"{file}{tag}" or re.search("[\ud800-\udfff]", f"{text}{file}{tag}"):
        raise ValueError("it has a NUL in a name, or half of a surrogate pair. Write the characters themselves.")
    return text.replace("\\", "\\\\").encode(), repr(duration).encode(), (file or "").encode(), (tag or "").encode()


class _Columns:
    def __init__(self) -> None:
        self._texts, self._files, self._tags = io.BytesIO(), io.BytesIO(), io.BytesIO()
        self._text_sizes: list[Array] = [np.zeros(1, np.int64)]
        self._durations: list[Array] = []

    def extend(
        self, texts: Sequence[bytes], durations: Sequence[bytes], files: Sequence[bytes], tags: Sequence[bytes]
    ) -> None:
        if not all(tags):
            tags = [tag or file for tag, file in zip(tags, files, strict=True)]
        self._texts.write(b"".join(texts))
        self._files.write(b"\0".join(files) + b"\0")
        self._tags.write(b"\0".join(tags) + b"\0")
        self._text_sizes.append(np.fromiter(map(len, texts), np.int64, len(texts)))
        self._durations.append(np.fromiter(map(float, durations), np.float64, len(durations)))

    def index(self) -> Index:
        return Index(
            PackedStrings(self._tags.getvalue()),
            PackedStrings(self._files.getvalue()),
            np.concatenate(self._durations),
            self._texts.getvalue(),
            np.concatenate(self._text_sizes).cumsum(),
        )
