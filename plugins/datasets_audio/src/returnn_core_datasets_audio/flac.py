"""Finds the true length of a FLAC file. The header has 0 or too little if the encoder could not go back to it."""

import hashlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from returnn_core import BadSequenceError
from returnn_core.kit import Array

MAGIC = b"fLaC"

_STREAM_START = re.compile(rb"fLaC[\0\x80]\0\0\x22")  # With the header of the STREAMINFO block.
_STREAMINFO_END = 42
_LENGTH_FIELD = slice(21, 26)
_MD5_FIELD = slice(26, 42)
_LENGTH_MASK = (1 << 36) - 1
_MAX_HEADER_BYTES = 16
_MAX_CANDIDATES = 10_000  # Far more than chance puts into two frames.
_SYNC = re.compile(rb"\xff[\xf8\xf9]")
_FIXED_BLOCKS = b"\xff\xf8"


class StreamInfo(NamedTuple):
    rate: int
    channels: int
    bits: int
    frames: int


def stream_info(content: bytes) -> StreamInfo | None:
    """None unless the content starts with a STREAMINFO block."""
    if not _STREAM_START.match(content) or len(content) < _STREAMINFO_END:
        return None
    fields = int.from_bytes(content[18:26])
    return StreamInfo(fields >> 44, (fields >> 41 & 7) + 1, (fields >> 36 & 31) + 1, fields & _LENGTH_MASK)


def with_true_length(content: bytes) -> bytes:
    """The content, with a header that counts all frames. A header that claims more is left for the decoder to fail."""
    if len(content) < _STREAMINFO_END:
        return content
    if _STREAM_START.search(content, len(MAGIC)):
        raise BadSequenceError(
            "the FLAC stream is followed by another one, which decoders leave out. Encode the recording again."
        )
    field = int.from_bytes(content[_LENGTH_FIELD])
    stated = field & _LENGTH_MASK
    found = _length(content, stated)
    if not stated and not found:
        raise BadSequenceError("the FLAC header gives no length, and no audio follows. Encode the recording again.")
    if not stated < found <= _LENGTH_MASK:
        return content
    corrected = (field - stated + found).to_bytes(5)
    return content[: _LENGTH_FIELD.start] + corrected + content[_LENGTH_FIELD.stop :]


def check_signature(content: bytes, samples: Array) -> None:
    """If the header's length was wrong, only its MD5 sum can tell whether the last frames are there."""
    info = stream_info(content)
    if info is None or info.bits > 24 or not any(content[_MD5_FIELD]):  # float32 has rounded, or there is no sum.
        return
    values = (samples * 2 ** (info.bits - 1)).astype("<i4", order="C")
    signed = values.view(np.uint8).reshape(-1, 4)[:, : (info.bits + 7) // 8]
    if hashlib.md5(signed.tobytes(), usedforsecurity=False).digest() != content[_MD5_FIELD]:
        raise BadSequenceError(
            "the FLAC audio fits neither the length nor the MD5 sum in its header, so it is cut short or damaged. "
            "Encode the recording again."
        )


def _length(content: bytes, stated: int) -> int:
    """Where the last frame ends, in samples. Audio may look like a frame's header, so something has to confirm it."""
    ends_by_start: dict[int, int] = {}
    for start, end in _frames_backwards(content):
        if end in ends_by_start:
            return ends_by_start[end]
        if end == stated and not ends_by_start:
            return end
        ends_by_start[start] = end
    return ends_by_start.get(0, 0)


def _frames_backwards(content: bytes) -> Iterator[tuple[int, int]]:
    """The first sample, and the one after the last, of all that looks like a frame."""
    # The first frame tells how blocks are counted. The sizes in STREAMINFO may be as wrong as its length.
    first = _SYNC.search(content, _metadata_end(content))
    parsed = _parse_header(content, first.start()) if first else None
    if not first or not parsed:
        return
    _, fixed_block = parsed
    position = len(content)
    for _ in range(_MAX_CANDIDATES):
        position = content.rfind(first[0], first.start(), position)
        if position < 0:
            return
        parsed = _parse_header(content, position)
        if parsed:
            number, block = parsed
            start = number * fixed_block if first[0] == _FIXED_BLOCKS else number
            yield start, start + block


def _metadata_end(content: bytes) -> int:
    """Each block starts with a bit that marks the last one, its type, and its size in three bytes."""
    position = len(MAGIC)
    while position < len(content):
        is_last = content[position] & 0x80
        position += 4 + int.from_bytes(content[position + 1 : position + 4])
        if is_last:
            break
    return position


def _parse_header(content: bytes, offset: int) -> tuple[int, int] | None:
    """The number of the frame or of its first sample, and how many samples it has. See RFC 9639, 9.1."""
    header = content[offset : offset + _MAX_HEADER_BYTES].ljust(_MAX_HEADER_BYTES, b"\0")
    block_code, rate_code = divmod(header[2], 16)
    # The number is coded as in UTF-8: the leading ones of the first byte count the bytes.
    ones = 8 - (header[4] ^ 0xFF).bit_length()
    if block_code == 0 or ones in (1, 8):
        return None
    position = 4 + max(ones, 1)
    number = header[4] & 0x7F >> ones
    for byte in header[5:position]:
        number = number << 6 | byte & 0x3F
    if block_code == 1:
        block = 192
    elif block_code <= 5:
        block = 144 << block_code
    elif block_code <= 7:
        width = block_code - 5
        block = int.from_bytes(header[position : position + width]) + 1
        position += width
    else:
        block = 1 << block_code
    position += {12: 1, 13: 2, 14: 2}.get(rate_code, 0)
    if _crc8(header[:position]) != header[position]:
        return None
    return number, block


def _crc8(content: bytes) -> int:
    crc = 0
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc <<= 1
            if crc & 0x100:
                crc ^= 0x107
    return crc
