"""The lines of one corpus file, found once and then read by position."""

import codecs
import io
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import attrs
import numpy as np

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import Array, FilePath, FileStamp, Indices, decode_text, open_text, read_text, require_file
from returnn_core_datasets_text.bliss import bliss_lines, is_bliss
from returnn_core_datasets_text.reading import open_unpacked, read_spans

MAX_LINE_BYTES = 16 << 20
MAX_UNPACKED_BYTES = 32 << 30
_BLOCK_BYTES = 4 << 20
_HEAD_BYTES = 1 << 16


@attrs.frozen(eq=False)
class Lines:
    name: str
    starts: Array
    lengths: Array  # In bytes, without line end and byte order mark.
    skipped: Array  # For each empty line that was left out, how many lines were kept before it.
    content: bytes | None  # None for a file that stays on the disk.
    stamp: FileStamp
    unit: str

    def __len__(self) -> int:
        return len(self.starts)

    def read(self, indices: Indices) -> list[bytes]:
        starts, lengths = self.starts[indices], self.lengths[indices]
        content = self.content
        if content is None:
            return read_spans(self.stamp, starts, lengths)
        self.stamp.check()  # Our copy is whole, but a worker or a resumed run would read the new file.
        return [content[start:stop] for start, stop in zip(starts.tolist(), (starts + lengths).tolist(), strict=True)]

    def fingerprint(self) -> int:
        """A checksum of the lines' lengths, which changes if lines are reordered in a file of the same size."""
        return zlib.crc32(self.lengths.data)

    def decode(self, index: int, line: bytes) -> str:
        """What `read` gave for `index`, as stripped text."""
        try:
            return line.decode().strip()
        except UnicodeDecodeError:
            raise BadSequenceError(f"{self.place(index)}: not UTF-8 text. Save the file as UTF-8.") from None

    def place(self, index: int) -> str:
        return f"{self.name}, {self.unit} {index + 1 + np.searchsorted(self.skipped, index, 'right')}"


def open_lines(path: FilePath, skip_empty: bool, in_memory: bool = False) -> Lines:
    """Index a text or Bliss file. Only plain UTF-8 can stay on the disk, and does so unless `in_memory` is set."""
    name = require_file(path)
    stamp = FileStamp(name)
    with open_unpacked(name) as file:
        head = file.read(_HEAD_BYTES)
        file.seek(0)
        head_text = open_text(io.BufferedReader(io.BytesIO(head)), errors="replace")
        if is_bliss(head_text.read(), name):
            return _index(name, stamp, bliss_lines(file, name), skip_empty=False, in_memory=True, unit="segment")

        is_utf8 = head_text.encoding.startswith("utf-8")
        if is_utf8 and b"\0" in head[:16]:
            decode_text(head, name)  # Refuses binary data, before more of it is read.
        has_only_carriage_returns = b"\r" in head[:-1] and b"\n" not in head
        if is_utf8 and not has_only_carriage_returns:
            blocks = _whole_lines(file, name)
        else:
            blocks = _whole_lines(io.BytesIO(read_text(name).encode()), name)
            in_memory = True
        if name.endswith(".gz"):
            # As in RETURNN, only the lines of gzipped files are stripped before they are measured and numbered.
            return _index(name, stamp, map(_stripped, blocks), skip_empty, in_memory=True)
        return _index(name, stamp, blocks, skip_empty, in_memory)


def _whole_lines(file: BinaryIO, name: str) -> Iterator[bytes]:
    """Blocks that end at a line's end."""
    lines_before = 0
    while block := file.read(_BLOCK_BYTES):
        block += file.readline(MAX_LINE_BYTES + 1)
        lines_before += block.count(b"\n", 0, -1)
        if len(block) - block.rfind(b"\n", 0, -1) - 2 >= MAX_LINE_BYTES:
            raise UserError(
                f"{name}, line {lines_before + 1}: the line reaches the limit of {MAX_LINE_BYTES:,} bytes. "
                "Write one sequence per line."
            )
        lines_before += 1
        yield block


def _stripped(block: bytes) -> bytes:
    lines = (b"\n" + block.removesuffix(b"\n")).replace(b"\n" + codecs.BOM_UTF8, b"\n").split(b"\n")
    return b"\n".join(map(bytes.strip, lines[1:])) + b"\n"


def _index(
    name: str, stamp: FileStamp, blocks: Iterable[bytes], skip_empty: bool, in_memory: bool, unit: str = "line"
) -> Lines:
    # Buffers grow in place, where joining a list of parts would need everything twice.
    content, starts, lengths, skipped = io.BytesIO(), io.BytesIO(), io.BytesIO(), io.BytesIO()
    size = count = 0
    for block in filter(None, blocks):
        first, length = _spans(block)
        kept = (length > 0) | (not skip_empty)
        starts.write((first[kept] + size).tobytes())
        lengths.write(length[kept].astype(np.int32).tobytes())
        skipped.write((np.cumsum(kept, dtype=np.int64)[~kept] + count).tobytes())
        size += len(block)
        count += int(kept.sum())
        if in_memory:
            if size > MAX_UNPACKED_BYTES:
                raise UserError(f"{name} holds more than the limit of {MAX_UNPACKED_BYTES:,} bytes. Unpack it first.")
            content.write(block)
    stamp.check()
    return Lines(
        name,
        np.frombuffer(starts.getvalue(), np.int64),
        np.frombuffer(lengths.getvalue(), np.int32),
        np.frombuffer(skipped.getvalue(), np.int64),
        content.getvalue() if in_memory else None,
        stamp,
        unit,
    )


def _spans(block: bytes) -> tuple[Indices, Indices]:
    """The start and length of each line in `block`."""
    data = np.frombuffer(block.removesuffix(b"\n") + b"\n", np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    starts = np.concatenate([[0], ends[:-1] + 1])
    # Joining files with `cat` leaves byte order marks at the starts of inner lines too.
    for line in np.flatnonzero(data[starts] == codecs.BOM_UTF8[0]).tolist():
        if block.startswith(codecs.BOM_UTF8, starts[line]):
            starts[line] += len(codecs.BOM_UTF8)
    ends -= (ends > starts) & (data[ends - 1] == ord("\r"))
    return starts, ends - starts
