"""The content of an entry: blocks, each with a type and a number of packets."""

import struct
from collections.abc import Iterator
from typing import Any

from returnn_core import BadSequenceError
from returnn_core_datasets_rasr.container import RESTORE, U32

FEATURES = b"vector-f32"
ALIGNMENT = b"flow-alignment"
TIMES = struct.Struct("<dd")  # Every packet ends in its start and end, in seconds.

_DATA_TYPES = {FEATURES: "feat", ALIGNMENT: "align"}


class Cursor:
    """Reads the content from the front, and never past its end."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.offset = 0

    def damaged(self, fault: str) -> BadSequenceError:
        return BadSequenceError(f"At byte {self.offset} of its content, {fault}. {RESTORE}")

    def skip(self, size: int) -> int:
        """Move on, and give the offset of what was skipped."""
        start = self.offset
        if start + size > len(self.content):
            raise self.damaged(f"{size:,} bytes should follow, but {len(self.content) - start:,} do")
        self.offset += size
        return start

    def take(self, size: int) -> bytes:
        start = self.skip(size)
        return self.content[start : self.offset]

    def number(self, layout: struct.Struct = U32) -> Any:
        return layout.unpack_from(self.content, self.skip(layout.size))[0]

    def peek_number(self) -> int:
        value: int = self.number()
        self.offset -= U32.size
        return value

    def string(self) -> bytes:
        return self.take(self.number())

    def var(self) -> int:
        """A number of up to 32 bits in groups of seven, lowest first."""
        value = 0
        for shift in range(0, 32, 7):
            byte = self.content[self.skip(1)]
            value |= (byte & 0x7F) << shift
            if byte < 0x80 and value < 1 << 32:
                return value
        raise self.damaged("a number has more than 32 bits")

    def blocks(self, wanted: bytes) -> Iterator[int]:
        """The packet count of each block. The caller reads the packets before it asks for the next."""
        while self.offset < len(self.content):
            found = self.string()
            if found == wanted:
                yield self.number()
            elif found in _DATA_TYPES:
                raise BadSequenceError(
                    f"It holds {found.decode()}, not {wanted.decode()}. Read it as data_type {_DATA_TYPES[found]!r}."
                )
            else:
                raise BadSequenceError(
                    f"It holds the type {found!r:.40}, not {wanted.decode()}. "
                    "Only caches of float32 features and of alignments can be read."
                )
