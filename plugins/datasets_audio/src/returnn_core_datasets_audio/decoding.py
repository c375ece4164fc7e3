"""From the bytes of an audio file to samples, which are whole or refused."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import miniaudio
import numpy as np

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import Array
from returnn_core_datasets_audio import chunks, flac, mp3, ogg

MAX_AUDIO_BYTES = 4 << 30
MAX_SAMPLES = 2**31 - 1

_MAX_SAMPLES_PER_BYTE = 1 << 14  # Beyond even FLAC on silence.
_MAX_VORBIS_PACKET_FRAMES = 4096
_MAX_MP3_RUN_UP = 4608  # In a piece of a longer MP3 stream, the first frames need bits of those before them.
_FLAC_BITS = (8, 16, 24)  # float32 holds these exactly.
_UNKNOWN_SIZE = 0x7F000000  # Programs that write to a pipe put about 2**31 or 2**32 into the header.
# libsndfile's log, for WAV, AIFF, AU, W64 and RF64. Not WAV's outer size, which is often wrong in sound files.
_SHORTENED_CHUNK = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.M)
_REMEDY = "Encode the recording again."


def decode(content: bytes, dtype: str = "float64", *, exact: bool = False) -> tuple[Array, int]:
    """The samples as (frames, channels), and their rate.

    The lengths are libsndfile's. With `exact`, so are the last bits of Vorbis samples, which takes longer.
    """
    start = mp3.skip_tags(content, 0)  # Some taggers put these in front of FLAC too.
    if content.startswith(ogg.MAGIC):
        pages = ogg.check_pages(content)
        decoded = None if exact else decode_vorbis(content, pages)
        samples, rate = decoded or _decode_any(content, dtype)
    elif content.startswith(flac.MAGIC, start):
        stored = content[start:]
        corrected = flac.with_true_length(stored)
        samples, rate = decode_flac(corrected) or _decode_any(corrected, dtype)
        if corrected != stored:
            flac.check_signature(corrected, samples)
    else:
        samples, rate = _decode_any(content, dtype)
    return samples.astype(dtype, copy=False), rate


def decode_vorbis(content: bytes, pages: ogg.OggSummary) -> tuple[Array, int] | None:
    """With stb_vorbis, which is faster than libsndfile. None unless this is one plain stream that starts at 0."""
    if pages.streams != 1 or not 0 < pages.granule <= pages.segments * _MAX_VORBIS_PACKET_FRAMES:
        return None
    # miniaudio's Python functions give 16-bit samples or force a rate, so this calls the library that it exposes.
    ffi, library = miniaudio.ffi, miniaudio.lib
    decoder = library.stb_vorbis_open_memory(content, len(content), ffi.new("int *"), ffi.NULL)
    if not decoder:
        return None
    try:
        info = library.stb_vorbis_get_info(decoder)
        # stb_vorbis decodes the coupled channels of 5.1 streams wrongly.
        if info.channels > 2 or (pages.granule + 1) * info.channels > MAX_SAMPLES:
            return None
        samples = np.empty((pages.granule + 1, info.channels), np.float32)  # One more, to notice a surplus.
        buffer = ffi.from_buffer("float[]", samples)
        frames = library.stb_vorbis_get_samples_float_interleaved(decoder, info.channels, buffer, samples.size)
    finally:
        library.stb_vorbis_close(decoder)
    if frames != pages.granule:
        return None
    return samples[:frames], info.sample_rate


def decode_flac(content: bytes) -> tuple[Array, int] | None:
    """With dr_flac, which is faster than libsndfile. None if anything is odd, as it passes over bad frames."""
    info = flac.stream_info(content)
    if info is None or not info.rate or info.bits not in _FLAC_BITS:
        return None
    if not is_plausible(info.frames * info.channels, len(content)):
        return None
    samples = np.empty((info.frames + 1, info.channels), np.float32)  # One more, to notice a surplus.
    ffi, library = miniaudio.ffi, miniaudio.lib
    decoder = library.ma_dr_flac_open_memory(content, len(content), ffi.NULL)
    if not decoder:
        return None
    try:
        frames = library.ma_dr_flac_read_pcm_frames_f32(decoder, len(samples), ffi.from_buffer("float[]", samples))
    finally:
        library.ma_dr_flac_close(decoder)
    if frames != info.frames:
        return None
    return samples[:frames], info.rate


def out_of_memory() -> UserError:
    """For a MemoryError, which would not name the file. A few bytes may claim hours of audio."""
    return UserError("the audio does not fit into the memory. Check its header, or split it.")


def is_plausible(samples: int, encoded_bytes: int) -> bool:
    """Whether a header's claim may be trusted so far as to allocate memory for it."""
    return samples <= min(MAX_SAMPLES, encoded_bytes * _MAX_SAMPLES_PER_BYTE)


def missing_bytes(file: Any) -> int:
    """By how much an open, uncompressed file falls short of its header. libsndfile only logs that."""
    sizes = _SHORTENED_CHUNK.search(file.extra_info)
    if not sizes or int(sizes[1]) >= _UNKNOWN_SIZE:
        return 0
    return max(0, int(sizes[1]) - int(sizes[2]))


def _decode_any(content: bytes, dtype: str) -> tuple[Array, int]:
    import soundfile  # Archives of plain Vorbis never need it.

    if not content:
        raise BadSequenceError(f"cannot decode the audio: the file is empty. {_REMEDY}")
    try:
        with _as_file(content) as source, soundfile.SoundFile(source) as file:
            if not is_plausible(file.frames * file.channels, len(content)):
                raise BadSequenceError(f"the audio claims an impossible length of {file.frames:,} frames. {_REMEDY}")
            if file.format == "MP3":
                return _read_mp3(file, content, dtype), file.samplerate
            return _read(file, content, dtype), file.samplerate
    except soundfile.LibsndfileError as error:
        problem = error.error_string.rstrip(".")
        raise BadSequenceError(f"cannot decode the audio: {problem}. Encode it as Ogg, FLAC, WAV or MP3.") from None


@contextmanager
def _as_file(content: bytes) -> Iterator[int | io.BytesIO]:
    """libsndfile reads a descriptor on its own, but needs the interpreter lock for each piece of a BytesIO."""
    if not hasattr(os, "memfd_create"):
        yield io.BytesIO(content)
        return
    with open(os.memfd_create("audio"), "r+b") as file:
        file.write(content)
        file.seek(0)
        yield os.dup(file.fileno())  # libsndfile closes this one, even if it cannot read the file.


def _read(file: Any, content: bytes, dtype: str) -> Array:
    samples: Array = file.read(file.frames, dtype, always_2d=True)
    _require_frames(len(samples), _stated_frames(file, content))
    missing = missing_bytes(file)
    if missing:
        raise BadSequenceError(f"the audio is cut short: its last {missing:,} bytes are missing. {_REMEDY}")
    surplus = chunks.surplus_bytes(content, len(samples))
    if surplus:
        raise BadSequenceError(
            f"the header leaves out the last {surplus:,} bytes, "
            f"as when a recording was not finished or files were joined. {_REMEDY}"
        )
    if file.subtype in ("FLOAT", "DOUBLE") and not np.isfinite(samples).all():
        raise BadSequenceError(f"the audio has samples that are NaN or infinite. {_REMEDY}")
    return samples


def _stated_frames(file: Any, content: bytes) -> int:
    if file.format == "NIST":  # libsndfile replaces the header's length with what is there.
        count = re.search(rb"sample_count -i (\d+)", content[:1024])
        if count:
            return int(count[1])
    return int(file.frames)


def _read_mp3(file: Any, content: bytes, dtype: str) -> Array:
    frames = mp3.check_frames(content)
    if frames.exceeds(file.frames):
        samples = _decode_mp3_to_its_end(content).astype(dtype, copy=False)
        _require_frames(len(samples), frames.samples - _MAX_MP3_RUN_UP)
        return samples
    samples = file.read(file.frames, dtype, always_2d=True)
    if frames.states_length:
        _require_frames(len(samples), file.frames)
    return np.asarray(samples)


def _decode_mp3_to_its_end(content: bytes) -> Array:
    try:
        decoded = miniaudio.mp3_read_f32(content)
    except miniaudio.DecodeError:
        raise BadSequenceError(f"cannot decode the frames of the MP3 stream. {_REMEDY}") from None
    return np.asarray(decoded.samples).reshape(-1, decoded.nchannels)


def _require_frames(present: int, stated: int) -> None:
    if present < stated:
        raise BadSequenceError(f"the audio is cut short: {present:,} of {stated:,} frames are there. {_REMEDY}")
