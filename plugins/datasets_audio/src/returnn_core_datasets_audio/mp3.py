"""Counts the frames of an MP3 file. libsndfile stops at the length that the first frame states or suggests."""

import functools
import re
from typing import NamedTuple

from returnn_core import BadSequenceError

_KILOBITS_MPEG_1 = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_KILOBITS_MPEG_2 = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_RATES = {3: (44100, 48000, 32000, 0), 2: (22050, 24000, 16000, 0), 0: (11025, 12000, 8000, 0), 1: (0, 0, 0, 0)}
_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")  # Of layer III.
_LENGTH_HEADER = re.compile(rb"\0{7}(?:Xing|Info)")  # It follows the empty side information of a frame without audio.
_LENGTH_HEADER_REACH = 48
_ID3_HEADER_BYTES = 10
_RUN_OF_FRAMES = 3  # Fewer could be chance, in a picture or a tag.


class _Frame(NamedTuple):
    size: int
    samples: int
    rate: int
    is_mono: bool


class Mp3Summary(NamedTuple):
    samples: int  # In all frames of audio, with the encoder's padding. 0 for other layers than III.
    states_length: bool

    def exceeds(self, estimate: int) -> bool:
        """Whether libsndfile, which goes by this estimate, would leave audio out."""
        return not self.states_length and self.samples > estimate


def check_frames(content: bytes) -> Mp3Summary:
    """Raises BadSequenceError unless the frames are whole, follow each other, and belong to one recording."""
    start = skip_tags(content, 0)
    position = _next_run(content, start)
    if position == len(content):  # Too short for a run, perhaps because it is cut.
        position = start
    first = _frame_at(content, position)
    if first is None:
        return Mp3Summary(0, False)
    header = _LENGTH_HEADER.search(content, position, position + _LENGTH_HEADER_REACH)
    stated = _stated_frames(content, header.end()) if header else None
    if header:
        position += first.size
    count = _count_frames(content, position, first)
    # Encoders disagree on whether the frame with the header counts.
    if stated is not None and count > stated + 1:
        raise _damaged(f"has {count:,} frames, but its header says {stated:,}, as when files are joined")
    return Mp3Summary(count * first.samples, stated is not None)


def _count_frames(content: bytes, position: int, first: _Frame) -> int:
    count = 0
    while position < len(content):
        frame = _frame_at(content, position)
        if frame is None:
            break
        if (frame.rate, frame.is_mono) != (first.rate, first.is_mono):
            raise _damaged(f"changes its rate or channels at byte {position}, as when files are joined")
        position += frame.size
        count += 1
    if position > len(content):
        raise _damaged("is cut short within its last frame")
    if _next_run(content, skip_tags(content, position)) < len(content):
        raise _damaged(f"has a hole at byte {position}, or consists of files that were joined there")
    return count


def _stated_frames(content: bytes, position: int) -> int | None:
    flags = int.from_bytes(content[position : position + 4])
    if not flags & 1:
        return None
    return int.from_bytes(content[position + 4 : position + 8]) or None


def skip_tags(content: bytes, position: int) -> int:
    """The position after any ID3v2 tags."""
    while content.startswith(b"ID3", position):
        size = 0
        for byte in content[position + 6 : position + _ID3_HEADER_BYTES]:
            size = size << 7 | byte & 0x7F
        position += _ID3_HEADER_BYTES + size
    return position


def _next_run(content: bytes, position: int) -> int:
    """Where several frames in a row begin, or else the end of the content."""
    for sync in _SYNC.finditer(content, position):
        if _starts_run(content, sync.start()):
            return sync.start()
    return len(content)


def _starts_run(content: bytes, position: int) -> bool:
    for _ in range(_RUN_OF_FRAMES):
        frame = _frame_at(content, position)
        if frame is None:
            return False
        position += frame.size
    return True


def _frame_at(content: bytes, position: int) -> _Frame | None:
    return _parse_header(content[position : position + 4])


@functools.lru_cache(maxsize=1024)
def _parse_header(header: bytes) -> _Frame | None:
    if len(header) < 4 or not _SYNC.match(header):
        return None
    version = header[1] >> 3 & 3
    if version == 3:
        samples, kilobits = 1152, _KILOBITS_MPEG_1[header[2] >> 4]
    else:
        samples, kilobits = 576, _KILOBITS_MPEG_2[header[2] >> 4]
    rate = _RATES[version][header[2] >> 2 & 3]
    if not rate or not kilobits:
        return None
    padding = header[2] >> 1 & 1
    return _Frame(samples * kilobits * 125 // rate + padding, samples, rate, header[3] >> 6 == 3)


def _damaged(problem: str) -> BadSequenceError:
    return BadSequenceError(f"the MP3 stream {problem}. Encode the recording again.")
