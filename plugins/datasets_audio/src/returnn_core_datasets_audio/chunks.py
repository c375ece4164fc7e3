"""Finds audio beyond the length that the header of an uncompressed file states. libsndfile would leave it out.

A recorder that crashes leaves such a file, and so does joining files with `cat`.
"""

import re
from typing import Literal, NamedTuple

_CHUNK_NAME = re.compile(rb"[ -~]{4}")
_HARMLESS_BYTES = 7  # Padding, which is too short for a chunk.
_TAGS = (b"TAG", b"ID3", b"APETAGEX")  # Taggers append these without a chunk.
_AU_MAGIC = b".snd"
_SPHERE_MAGIC = b"NIST_1A\n"


class _Layout(NamedTuple):
    first_chunk: int
    name_bytes: int
    size_bytes: int
    order: Literal["little", "big"]
    alignment: int
    size_counts_header: bool = False


_RIFF = _Layout(12, 4, 4, "little", 2)
_LAYOUTS = {
    b"RIFF": _RIFF,
    b"RF64": _RIFF,
    b"RIFX": _Layout(12, 4, 4, "big", 2),
    b"FORM": _Layout(12, 4, 4, "big", 2),  # AIFF
    b"caff": _Layout(8, 4, 8, "big", 1),
    b"riff": _Layout(40, 16, 8, "little", 8, size_counts_header=True),  # Wave64
}


def surplus_bytes(content: bytes, frames_read: int) -> int:
    """How many bytes follow the audio that was read, unless they are metadata. 0 for compressed formats."""
    magic = content[:4]
    if magic == _AU_MAGIC:
        return _unexplained(content, int.from_bytes(content[4:8]) + int.from_bytes(content[8:12]))
    if content.startswith(_SPHERE_MAGIC):  # libsndfile reads to the end, and would take a second header for audio.
        _, _, joined = content[len(_SPHERE_MAGIC) :].partition(_SPHERE_MAGIC)
        return len(joined)
    if magic not in _LAYOUTS:
        return 0
    layout = _LAYOUTS[magic]
    position = layout.first_chunk
    while position < len(content) and _CHUNK_NAME.match(content, position):
        is_audio = content.startswith((b"data", b"SSND"), position)
        end = _chunk_end(content, position, layout)
        if is_audio:
            if magic == b"RF64":  # The true size stands in the first chunk.
                end = position + 8 + int.from_bytes(content[28:36], "little")
            is_stated_empty = end - position <= layout.name_bytes + layout.size_bytes
            if is_stated_empty and frames_read:  # libsndfile has seen through it, and read on to the end.
                return 0
            return _surplus_after(content, end, layout)
        position = _aligned(end, layout)
    return 0


def _surplus_after(content: bytes, end: int, layout: _Layout) -> int:
    if end >= len(content):
        return 0
    # Not every program pads a chunk of odd size.
    for position in (_aligned(end, layout), end):
        is_chunk = _CHUNK_NAME.match(content, position) and content[position : position + 4] not in _LAYOUTS
        if is_chunk and _chunk_end(content, position, layout) <= len(content) + _HARMLESS_BYTES:
            return 0
        if not _unexplained(content, position):
            return 0
    return len(content) - end


def _unexplained(content: bytes, position: int) -> int:
    rest = len(content) - position
    if rest <= _HARMLESS_BYTES or content.startswith(_TAGS, position) or content.count(0, position) == rest:
        return 0
    return rest


def _chunk_end(content: bytes, position: int, layout: _Layout) -> int:
    body = position + layout.name_bytes + layout.size_bytes
    size = int.from_bytes(content[position + layout.name_bytes : body], layout.order)
    if layout.size_counts_header:
        return max(body, position + size)
    return body + size


def _aligned(position: int, layout: _Layout) -> int:
    return position + -position % layout.alignment
