"""The central directory of a zip file as arrays: 38 bytes a member, where `zipfile` needs over 500."""

import os
import struct
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from returnn_core import UserError
from returnn_core.kit import Array, examples

MAX_DIRECTORY_BYTES = 2_000_000_000  # Some 15 million members.

_END = struct.Struct("<4s8xII2x")
_END64 = struct.Struct("<4s36xQQ")
_LOCATOR64_BYTES = 20
_MAX_COMMENT_BYTES = 0xFFFF
_ZIP64_FIELD = 1
_IN_EXTRA_FIELD = 0xFFFFFFFF
_SIGNATURE = b"PK\1\2"
_RECORD = np.dtype(
    {
        "names": ["method", "crc", "packed_size", "size", "offset"],
        "formats": ["<u2", "<u4", "<u4", "<u4", "<u4"],
        "offsets": [10, 16, 20, 24, 42],
        "itemsize": 46,  # The name, the extra field and the comment follow. Their lengths are at 28, 30 and 32.
    }
)


class Member(NamedTuple):
    offset: int  # Of its local header.
    packed_size: int
    size: int
    crc: int
    method: int


_MEMBER = np.dtype(list(zip(Member._fields, ["u8", "u8", "u8", "u4", "u2"], strict=True)))


class ZipDirectory:
    """Holds the hashes of the names only. The reader finds each name again in front of the member's content."""

    def __init__(self, descriptor: int) -> None:
        """Raises BadZipFile for a damaged directory."""
        self.start, size, self.prefix_bytes = _locate(descriptor)
        content = os.pread(descriptor, size, self.start)
        try:
            starts = _record_starts(content)
            members = _members(content, starts)
        except ValueError:
            raise BadZipFile("its list of members is damaged") from None
        self.outer_names = _outer_text_files(content, starts)
        hashes = np.fromiter(map(hash, _names(content, starts)), np.int64, len(starts))
        order = np.argsort(hashes)
        self._hashes = hashes[order]
        self._members = members.take(order)
        alike = np.flatnonzero(self._hashes[1:] == self._hashes[:-1])
        _refuse_repeats(content, starts[np.union1d(order[alike], order[alike + 1])])

    def candidates(self, name: bytes) -> Iterator[Member]:
        """The members whose name has the same hash."""
        wanted = hash(name)
        slot = int(self._hashes.searchsorted(wanted))
        while slot < len(self._hashes) and self._hashes[slot] == wanted:
            yield Member(*self._members[slot].item())
            slot += 1


def _record_starts(content: bytes) -> Array:
    """Each record starts with the signature, and its lengths lead to the next one."""
    if not content:
        return np.zeros(0, np.int64)
    last_start = max(0, len(content) - _RECORD.itemsize + 1)
    places = np.flatnonzero(np.frombuffer(content, np.uint8, last_start) == _SIGNATURE[0])
    starts: Array = places[_numbers_at(content, places, "<u4") == int.from_bytes(_SIGNATURE, "little")]
    ends = _name_ends(content, starts)
    ends += _numbers_at(content, starts + 30, "<u2") + _numbers_at(content, starts + 32, "<u2")
    if np.array_equal(np.append(starts, len(content)), np.append(0, ends)):
        return starts
    return _chain(dict(zip(starts.tolist(), ends.tolist(), strict=True)), len(content))


def _chain(ends_by_start: dict[int, int], size: int) -> Array:
    """Leaves out the signatures that stand within a record, such as in its comment."""
    starts = []
    position = 0
    while position in ends_by_start:
        starts.append(position)
        position = ends_by_start[position]
    if position != size:
        raise ValueError
    return np.array(starts, np.int64)


def _name_ends(content: bytes, starts: Array) -> Array:
    ends: Array = starts + _RECORD.itemsize + _numbers_at(content, starts + 28, "<u2")
    return ends


def _names(content: bytes, starts: Array) -> Iterator[bytes]:
    # A memoryview gives the numbers one by one, as Python's own, without a list of them all.
    slices = map(slice, (starts + _RECORD.itemsize).data, _name_ends(content, starts).data)
    return map(content.__getitem__, slices)


def _outer_text_files(content: bytes, starts: Array) -> list[bytes]:
    """The names that end in .txt and lie outside any folder."""
    endings = _numbers_at(content, _name_ends(content, starts) - 4, "<u4")
    text_files = starts[endings == int.from_bytes(b".txt", "little")]
    return [name for name in _names(content, text_files) if name.endswith(b".txt") and b"/" not in name]


def _locate(descriptor: int) -> tuple[int, int, int]:
    """The directory's position and size, and how many foreign bytes stand in front of the archive."""
    tail_bytes = _END64.size + _LOCATOR64_BYTES + _END.size + _MAX_COMMENT_BYTES
    tail_start = max(0, os.fstat(descriptor).st_size - tail_bytes)
    tail = os.pread(descriptor, tail_bytes, tail_start)
    end = tail.rfind(b"PK\5\6", 0, max(0, len(tail) - _END.size + 4))
    if end < 0:
        raise BadZipFile("it is cut short or of another format" if tail else "it is empty")
    _, size, stated_start = _END.unpack_from(tail, end)
    end64 = end - _LOCATOR64_BYTES - _END64.size
    if end64 >= 0 and tail.startswith(b"PK\6\7", end - _LOCATOR64_BYTES) and tail.startswith(b"PK\6\6", end64):
        end = end64
        _, size, stated_start = _END64.unpack_from(tail, end)
    if size > MAX_DIRECTORY_BYTES:
        raise UserError(f"its list of members exceeds the limit of {MAX_DIRECTORY_BYTES:,} bytes. Split the archive.")
    start = tail_start + end - size
    if start < stated_start:
        raise BadZipFile("a part of it is missing")
    return start, size, start - stated_start


def _members(content: bytes, starts: Array) -> Array:
    members = np.empty(len(starts), _MEMBER)
    if not len(starts):
        return members
    records = sliding_window_view(np.frombuffer(content, np.uint8), _RECORD.itemsize)[starts].view(_RECORD)[:, 0]
    for field in Member._fields:
        members[field] = records[field]
    wide_before = np.zeros(len(starts), np.int64)
    for field in ("size", "packed_size", "offset"):  # The order in which the zip64 field lists those that overflow.
        wide = np.flatnonzero(records[field] == _IN_EXTRA_FIELD)
        places = _zip64_fields(content, starts[wide]) + 8 * wide_before[wide]
        members[field][wide] = _numbers_at(content, places, "<u8")
        wide_before[wide] += 1
    return members


def _zip64_fields(content: bytes, starts: Array) -> Array:
    """For each of these records, where the content of its zip64 extra field begins."""
    places = _name_ends(content, starts)
    ends = places + _numbers_at(content, starts + 30, "<u2")
    searching = np.arange(len(starts))
    while True:
        searching = searching[_numbers_at(content, places[searching], "<u2") != _ZIP64_FIELD]
        if not len(searching):
            return places + 4
        places[searching] += 4 + _numbers_at(content, places[searching] + 2, "<u2")
        if (places >= ends).any():
            raise ValueError


def _numbers_at(content: bytes, places: Array, dtype: str) -> Array:
    count = max(0, len(content) - np.dtype(dtype).itemsize + 1)
    if (places >= count).any():
        raise ValueError
    return np.ndarray(count, dtype, content, strides=(1,))[places].astype(np.int64)


def _refuse_repeats(content: bytes, starts: Array) -> None:
    counts = Counter(_names(content, starts))
    # Merged archives may list a folder twice, which does no harm.
    repeats = [name.decode(errors="replace") for name, n in counts.items() if n > 1 and not name.endswith(b"/")]
    if repeats:
        raise UserError(f"several members have the same name: {examples(repeats)}. Pack it again with one of each.")
