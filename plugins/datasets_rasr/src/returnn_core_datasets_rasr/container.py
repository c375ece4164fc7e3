"""The layout of an archive, and how to list its entries: from its table or, if it has none, by a scan."""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from returnn_core import UserError
from returnn_core.kit import log

MAGIC = b"SP_ARC1\0"
FIRST_ENTRY = len(MAGIC) + 1  # After the flag that says whether the table is valid.
START_MARK = 0xAA55AA55
END_MARK = 0x55AA55AA
MAX_NAME_BYTES = 1 << 16

U32 = struct.Struct("<I")
ENTRY_HEAD = struct.Struct("<III")  # Size, packed size, checksum.
TABLE_ROW = struct.Struct("<QII")  # Position, size, packed size.
TRAILER = struct.Struct("<QQ")  # The offsets of the hole table and of the table.

RESTORE = "Copy or write the archive again."
_SCAN_BYTES = 1 << 16


class Entry(NamedTuple):
    """Where one named piece of content lies in an archive."""

    name: str
    position: int  # The offset of its size field, which follows the name.
    size: int
    packed_size: int  # 0 if it is not compressed.


def list_entries(file: BinaryIO, encoding: str) -> dict[str, Entry]:
    """The entries by name, in corpus order. Of two equal names the first counts."""
    header = file.read(FIRST_ENTRY)
    if not header:
        raise UserError(f"{file.name} is empty. {RESTORE}")
    if len(header) < FIRST_ENTRY or not header.startswith(MAGIC):
        raise UserError(
            f"{file.name}, byte 0: this is not a RASR archive, as it starts with {header!r}. "
            "Name a cache, or a bundle whose name ends in .bundle."
        )
    file_size = file.seek(0, 2)
    has_table = header[-1] != 0
    rows = _table(file, file_size) if has_table else _scan(file, file_size)
    entries: dict[str, Entry] = {}
    for raw_name, position, size, packed_size in rows:
        if b"\0" in raw_name:
            raise _damaged(file, position, f"the name {raw_name!r:.80} has a NUL byte")
        try:
            name = raw_name.decode(encoding)
        except UnicodeDecodeError:
            raise UserError(
                f"{file.name}, byte {position}: the name {raw_name!r:.80} is not {encoding} text. "
                f"If the archive is whole, write it from a corpus that is saved as {encoding}."
            ) from None
        if name and name not in entries:  # A hole has no name.
            entries[name] = Entry(name, position, size, packed_size)
    return entries


def _damaged(file: BinaryIO, offset: int, fault: str) -> UserError:
    return UserError(f"{file.name}, byte {offset}: {fault}, so the archive is cut short or damaged. {RESTORE}")


def _table(file: BinaryIO, file_size: int) -> Iterator[tuple[bytes, int, int, int]]:
    trailer = file_size - TRAILER.size
    if trailer < FIRST_ENTRY + U32.size:
        raise _damaged(file, file_size, "the file ends before its table")
    file.seek(trailer)
    hole_table, table = TRAILER.unpack(file.read(TRAILER.size))
    if not FIRST_ENTRY <= table <= trailer - U32.size:
        raise _damaged(file, trailer, "the last bytes do not point to a table")
    file.seek(table)
    [count] = U32.unpack(file.read(U32.size))
    offset = table + U32.size
    for _ in range(count):
        [name_size] = U32.unpack(file.read(U32.size))
        row_end = offset + U32.size + name_size + TABLE_ROW.size
        if name_size > MAX_NAME_BYTES or row_end > trailer:
            raise _damaged(file, offset, f"the table does not hold the {count} entries that it claims")
        name = file.read(name_size)
        position, size, packed_size = TABLE_ROW.unpack(file.read(TABLE_ROW.size))
        entry_end = position + ENTRY_HEAD.size + (packed_size or size)
        if position < FIRST_ENTRY + name_size or entry_end > table:
            raise _damaged(file, offset, f"the table puts {name!r:.80} outside the entries")
        yield name, position, size, packed_size
        offset = row_end
    # A count that is too low would lose entries without a word. Writers in Python leave the hole table out.
    if offset not in (hole_table, trailer):
        raise _damaged(file, offset, f"the table goes on after the {count} entries that it claims")


def _scan(file: BinaryIO, file_size: int) -> Iterator[tuple[bytes, int, int, int]]:
    log.warning("%s has no table: RASR still writes it, or was killed. Reading its complete entries.", file.name)
    file.seek(FIRST_ENTRY)
    while _pass_start_mark(file):
        start = file.tell()
        name_size = int.from_bytes(file.read(U32.size), "little")
        position = start + U32.size + name_size
        if position + ENTRY_HEAD.size > file_size:
            return
        if name_size > MAX_NAME_BYTES:
            raise _damaged(file, start, f"a name claims {name_size:,} bytes")
        name = file.read(name_size)
        size, packed_size, _ = ENTRY_HEAD.unpack(file.read(ENTRY_HEAD.size))
        end = file.seek(packed_size or size, 1)
        if end + U32.size > file_size:
            log.warning("%s, byte %d: leaving out %r, which the end of the file cuts off.", file.name, start, name)
            return
        if file.read(U32.size) != U32.pack(END_MARK):
            log.warning("%s, byte %d: the entry %r has a wrong end mark.", file.name, end, name)
        yield name, position, size, packed_size


def _pass_start_mark(file: BinaryIO) -> bool:
    """Move behind the next start mark, in steps of four bytes. False if there is none."""
    if file.read(U32.size) == U32.pack(START_MARK):
        return True
    while block := file.read(_SCAN_BYTES):
        words = np.frombuffer(block, "<u4", len(block) // U32.size)
        found = np.flatnonzero(words == START_MARK)
        if len(found):
            file.seek((int(found[0]) + 1) * U32.size - len(block), 1)
            return True
    return False
