"""Checks the pages of an Ogg file. Decoders pass over missing and damaged pages, and give short audio."""

import struct
import zlib
from typing import NamedTuple

from returnn_core import BadSequenceError

MAGIC = b"OggS"

_HEADER = struct.Struct("<4sxBqII4sB")
_FIRST_PAGE, _LAST_PAGE = 2, 4
_CHECKSUM_START = 22
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class OggSummary(NamedTuple):
    streams: int
    granule: int  # The position at the end of the last page: for Vorbis, usually the number of frames.
    segments: int  # No fewer than there are packets.
    last_page_frames: int  # How far the last page advances the position.


def check_pages(content: bytes) -> OggSummary:
    """Raises BadSequenceError unless every stream is whole."""
    next_page: dict[int, int] = {}  # For each stream that has begun and not ended.
    checked: list[bytes] = []
    position = streams = granule = granule_before = segments = 0
    while content.startswith(MAGIC, position) and position + _HEADER.size <= len(content):
        granule_before = max(granule_before, granule)  # A page on which no packet ends has -1.
        _, flags, granule, stream, page, checksum, count = _HEADER.unpack_from(content, position)
        body = position + _HEADER.size + count
        end = body + sum(content[body - count : body])
        if end > len(content):
            break
        if flags & _FIRST_PAGE:
            if streams and not next_page:
                raise damaged("is followed by another one, which decoders leave out")
            streams += 1
        elif next_page.get(stream) != page:
            raise damaged(f"has a hole: a page is missing before byte {position}")
        next_page[stream] = page + 1
        if flags & _LAST_PAGE:
            del next_page[stream]
        field = position + _CHECKSUM_START
        checked += content[position:field], b"\0\0\0\0", content[field + 4 : end], checksum[::-1]
        position = end
        segments += count
    if next_page or not streams:
        if content.find(MAGIC, position + 1) > 0:
            raise damaged(f"has a hole: there is no sound page at byte {position}")
        raise damaged("is cut short: its end-of-stream page is missing")
    if not _divisible(b"".join(checked)):
        raise damaged("has a page that fails its checksum")
    return OggSummary(streams, granule, segments, granule - granule_before)


def _divisible(pages_with_checksums: bytes) -> bool:
    """A page followed by its CRC leaves no remainder, so one pass checks all. Ogg's CRC is zlib's, mirrored."""
    return zlib.crc32(pages_with_checksums.translate(_REVERSED_BITS), 0xFFFFFFFF) == 0xFFFFFFFF


def damaged(problem: str) -> BadSequenceError:
    return BadSequenceError(f"the Ogg stream {problem}. Encode the recording again.")
