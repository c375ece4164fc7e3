"""Decoding a window of a long recording without the rest."""

import io
import math
from collections.abc import Hashable
from typing import Any, BinaryIO

import numpy as np

from returnn_core import BadSequenceError
from returnn_core.kit import Array
from returnn_core_datasets_audio import flac, mp3, ogg
from returnn_core_datasets_audio.decoding import MAX_AUDIO_BYTES, is_plausible, missing_bytes

MAX_OVERSHOOT_SECONDS = 0.5  # Corpora round their times. Kaldi and Lhotse allow as much.

_RUN_UP_SECONDS = 1.0  # After a jump, the decoders of lossy formats need a while to give the right samples.
_MAX_REMEMBERED_FILES = 100_000
_unseekable_tails: dict[Hashable, float] = {}


class Encoded(io.RawIOBase):
    """A range of bytes in an open file, as a file of its own. `version` tells files on disk apart."""

    def __init__(self, file: BinaryIO, offset: int, size: int, version: Hashable = None) -> None:
        self.size = size
        self.key = None if version is None else (version, offset, size)
        self._file = file
        self._offset = offset
        self._position = 0

    def content(self) -> bytes:
        self._file.seek(self._offset)
        return self._file.read(self.size)

    def tell(self) -> int:
        return self._position

    def seek(self, distance: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.size}
        self._position = min(max(0, origins[whence] + distance), self.size)
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._offset + self._position)
        content = self._file.read(min(len(buffer), self.size - self._position))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def stated_seconds(encoded: Encoded) -> float | None:
    """The length that the header gives, if it gives one."""
    import soundfile

    try:
        with soundfile.SoundFile(encoded) as file:
            if file.frames and is_plausible(file.frames, encoded.size):
                return float(file.frames / file.samplerate)
    except soundfile.LibsndfileError:
        pass
    return None


def cut_window(samples: Array, rate: int, start: float, duration: float | None) -> Array:
    """The window of audio that is decoded already."""
    bounds = _bounds(len(samples), rate, start, duration)
    if bounds is None:
        end = start + (duration or 0)
        raise BadSequenceError(
            f"it should reach from {start:g} s to {end:g} s, but the audio lasts {len(samples) / rate:g} s. "
            "Correct the times, or restore the recording."
        )
    return samples[bounds[0] : bounds[1]]


def decode_window(encoded: Encoded, start: float, duration: float | None, dtype: str) -> tuple[Array, int] | None:
    """None if a jump would save little, or if anything is odd. Decoding it all then gives the audio or the fault."""
    import soundfile

    try:
        with soundfile.SoundFile(encoded) as file:
            bounds = _bounds(file.frames, file.samplerate, start, duration)
            if bounds is None or not _is_worth_a_jump(file, encoded, *bounds):
                return None
            first, stop = bounds
            landing = _landing(file, encoded, first, stop)
            if landing is None:
                return None
            file.seek(landing)
            samples = file.read(stop - landing, dtype, always_2d=True)[first - landing :]
            if len(samples) < stop - first or not np.isfinite(samples).all():
                return None
            return samples, file.samplerate
    except soundfile.LibsndfileError:
        return None


def _bounds(frames: int, rate: int, start: float, duration: float | None) -> tuple[int, int] | None:
    """The first frame of the window and the one after its last. None if it lies beyond the audio."""
    first = _to_frames(start, rate)
    stop = frames if duration is None else first + _to_frames(duration, rate)
    if first > frames or first == frames < stop or stop > frames + MAX_OVERSHOOT_SECONDS * rate:
        return None
    return first, min(stop, frames)


def _to_frames(seconds: float, rate: int) -> int:
    # The first rounding takes away the error of binary fractions, which would decide a tie.
    return math.floor(round(seconds * rate, 8) + 0.5)


def _is_worth_a_jump(file: Any, encoded: Encoded, first: int, stop: int) -> bool:
    if not file.seekable() or not is_plausible(file.frames * file.channels, encoded.size) or missing_bytes(file):
        return False
    return bool(stop - first < 0.9 * file.frames)


def _landing(file: Any, encoded: Encoded, first: int, stop: int) -> int | None:
    """The frame to jump to, so that the samples are right from `first` on."""
    if file.format == "FLAC" and stop == file.frames and _unseekable_tail(file, encoded):
        return None  # The header states too little, so the window may go on.
    if file.format not in ("OGG", "MP3"):
        return first
    tail = _unseekable_tail(file, encoded)
    if tail == math.inf:
        return None
    return max(0, int(min(first, file.frames - tail) - _RUN_UP_SECONDS * file.samplerate))


def _unseekable_tail(file: Any, encoded: Encoded) -> float:
    """How many frames at the end a jump must not land in.

    A hole in these formats would shift the window unnoticed. So all pages or frames are checked, once for each file.
    """
    tail = _unseekable_tails.get(encoded.key)
    if tail is not None:
        return tail
    if encoded.size > MAX_AUDIO_BYTES:
        return math.inf
    content = encoded.content()
    if file.format == "OGG":
        tail = ogg.check_pages(content).last_page_frames  # libsndfile misses a target in the last page of Vorbis.
    elif file.format == "FLAC":
        stream = content[mp3.skip_tags(content, 0) :]
        tail = 0 if flac.with_true_length(stream) == stream else math.inf
    elif mp3.check_frames(content).exceeds(file.frames):
        tail = math.inf
    else:
        tail = 0
    if encoded.key is not None:
        if len(_unseekable_tails) >= _MAX_REMEMBERED_FILES:
            _unseekable_tails.clear()
        _unseekable_tails[encoded.key] = tail
    return tail
