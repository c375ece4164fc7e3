"""The lines of one corpus file, found once and then read by position."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

import attrs
import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array, FilePath, Indices, read_text, require_file
from returnn_core_datasets_text.bliss import bliss_lines, is_bliss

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
    size: int
    content: bytes | None  # None for a plain file, which stays on the disk.
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.starts)

    def read(self, indices: Indices) -> list[bytes]:
        spans = zip(self.starts[indices].tolist(), self.lengths[indices].tolist(), strict=True)
        if self.content is not None:
            return [self.content[start : start + length] for start, length in spans]
        with _reading(self.name), open(self.name, "rb", buffering=0) as file:
            descriptor = file.fileno()
            if os.fstat(descriptor).st_size != self.size:
                raise UserError(f"{self.name} has changed since it was opened. Restore it, or start again.")
            return [os.pread(descriptor, length, start) for start, length in spans]

    def place(self, index: int) -> str:
        return f"{self.name}, {self.unit} {index + 1 + np.searchsorted(self.skipped, index, 'right')}"


def open_lines(path: FilePath, skip_empty: bool) -> Lines:
    """Index a text or Bliss file, gzipped or not."""
    name = require_file(path)
    packed = name.endswith(".gz")
    with _reading(name), cast(BinaryIO, gzip.open(name) if packed else open(name, "rb")) as file:
        head = file.read(_HEAD_BYTES)
        file.seek(0)
        if is_bliss(head, name):
            return _index(name, bliss_lines(file, name), skip_empty=False, keep_content=True, unit="segment")
        converted = _needs_conversion(head)
        blocks = _whole_lines(io.BytesIO(read_text(name).encode()) if converted else file, name)
        # As in RETURNN, only the lines of gzipped files are stripped before they are measured and numbered.
        return _index(name, map(_stripped, blocks) if packed else blocks, skip_empty, packed or converted)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {name}: {error}. Restore the file or create it again.") from None


def _needs_conversion(head: bytes) -> bool:
    """Whether this is UTF-16, or has carriage returns alone as line ends. Binary data goes this way to be refused."""
    is_utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return is_utf16 or b"\0" in head[:16] or (b"\r" in head[:-1] and b"\n" not in head)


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


def _index(name: str, blocks: Iterable[bytes], skip_empty: bool, keep_content: bool, unit: str = "line") -> Lines:
    # Buffers grow in place, where joining a list of parts would need everything twice.
    content, starts, lengths, skipped = io.BytesIO(), io.BytesIO(), io.BytesIO(), io.BytesIO()
    size = count = 0
    for block in blocks:
        first, length = _spans(block)
        kept = length > 0 if skip_empty else np.ones(len(length), bool)
        starts.write((first[kept] + size).tobytes())
        lengths.write(length[kept].astype(np.int32).tobytes())
        skipped.write((np.cumsum(kept, dtype=np.int64)[~kept] + count).tobytes())
        size, count = size + len(block), count + int(kept.sum())
        if keep_content:
            if size > MAX_UNPACKED_BYTES:
                raise UserError(f"{name} holds more than the limit of {MAX_UNPACKED_BYTES:,} bytes. Unpack it first.")
            content.write(block)
    return Lines(
        name,
        np.frombuffer(starts.getvalue(), np.int64),
        np.frombuffer(lengths.getvalue(), np.int32),
        np.frombuffer(skipped.getvalue(), np.int64),
        size,
        content.getvalue() if keep_content else None,
        unit,
    )


def _spans(block: bytes) -> tuple[Indices, Indices]:
    """The start and length of each line in `block`."""
    data = np.frombuffer(block if block.endswith(b"\n") else block + b"\n", np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    starts = np.concatenate([[0], ends[:-1] + 1])
    # Joining files with `cat` leaves byte order marks at the starts of inner lines too.
    for line in np.flatnonzero(data[starts] == codecs.BOM_UTF8[0]).tolist():
        starts[line] += len(codecs.BOM_UTF8) * block.startswith(codecs.BOM_UTF8, starts[line])
    ends -= (ends > starts) & (data[ends - 1] == ord("\r"))
    return starts, ends - starts
