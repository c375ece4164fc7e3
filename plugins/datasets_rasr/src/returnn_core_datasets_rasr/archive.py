"""Reading the entries of one cache archive."""

import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, TypeVar

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import FilePath, FileStamp
from returnn_core_datasets_rasr.container import ENTRY_HEAD, RESTORE, Entry, list_entries

T = TypeVar("T")

MAX_ENTRY_BYTES = 1 << 30  # After unpacking.
_SIZES = struct.Struct("<II")
_GZIP = 16 + zlib.MAX_WBITS


class Archive:
    """A RASR cache archive, whose names are text in `encoding`.

    It is open only during a call, so a process can have any number of them, use them in threads and pickle them.
    """

    def __init__(self, path: FilePath, encoding: str = "utf-8") -> None:
        self._stamp = FileStamp(path)
        self.path = self._stamp.path
        self.encoding = encoding

    def entries(self) -> dict[str, Entry]:
        """The entries by name, in corpus order. Each call reads the table."""
        with self._opened() as file:
            return list_entries(file, self.encoding)

    def read(self, entry: Entry, decode: Callable[[bytes], T]) -> T:
        """What `decode` makes of the entry's unpacked content: pass `decode_features`, `decode_alignment` or `bytes`.

        A damaged entry is a BadSequenceError that names it.
        """
        [content] = self.contents([entry])
        try:
            return decode(content)
        except UserError as error:
            raise self._damaged(entry, error) from None

    def contents(self, entries: Iterable[tuple[str, int, int, int]]) -> list[bytes]:
        """The unpacked content of each entry. Plain tuples do too, and are quicker to make."""
        contents = []
        with self._opened(buffering=0) as file:
            for entry in entries:
                try:
                    contents.append(self._content(file.fileno(), *entry))
                except BadSequenceError as error:
                    raise self._damaged(Entry(*entry), error) from None
        return contents

    def _content(self, descriptor: int, name: str, position: int, size: int, packed_size: int) -> bytes:
        if size > MAX_ENTRY_BYTES or packed_size > MAX_ENTRY_BYTES:
            raise BadSequenceError(
                f"It claims more than the limit of {MAX_ENTRY_BYTES:,} bytes. "
                "If the archive is whole, split the segment."
            )
        encoded = name.encode(self.encoding)
        head_size = len(encoded) + ENTRY_HEAD.size
        stored = os.pread(descriptor, head_size + (packed_size or size), position - len(encoded))
        if not stored.startswith(encoded + _SIZES.pack(size, packed_size)):
            raise BadSequenceError(f"Its name or size is not the one in the table. {RESTORE}")
        if packed_size:
            return _unpack(stored[head_size:], size)
        return stored[head_size:]

    def _damaged(self, entry: Entry, error: UserError) -> BadSequenceError:
        return BadSequenceError(f"{self.path}, entry {entry.name!r} at byte {entry.position}: {error}")

    @contextmanager
    def _opened(self, buffering: int = -1) -> Iterator[BinaryIO]:
        try:
            with open(self.path, "rb", buffering) as file:
                yield file
        except OSError as error:
            raise UserError(f"Cannot read {self.path}: {error.strerror}. Check the file and its disk.") from None
        finally:
            self._stamp.check()  # Also after a fault, which a change of the file explains.


def _unpack(payload: bytes, size: int) -> bytes:
    unpacker = zlib.decompressobj(_GZIP)
    try:
        content = unpacker.decompress(payload, size + 1)
    except zlib.error as error:
        raise BadSequenceError(f"It cannot be unpacked ({error}). {RESTORE}") from None
    if len(content) != size or not unpacker.eof:
        raise BadSequenceError(f"It does not unpack to the {size:,} bytes that it claims. {RESTORE}")
    return content
