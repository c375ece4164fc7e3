"""From the bytes of an audio file to samples, refusing audio that is shorter than it claims."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import miniaudio
import numpy as np

from returnn_core import BadSequenceError
from returnn_core.kit import Array
from returnn_core_datasets_audio import ogg

MAX_SAMPLES = 2**31 - 1

_MAX_SAMPLES_PER_BYTE = 1 << 14  # Beyond even FLAC on silence.
_MAX_VORBIS_PACKET_FRAMES = 4096
_UNKNOWN_SIZE = 0x7F000000  # Programs that write to a pipe put about 2**31 or 2**32 into the header.
# libsndfile's log, for WAV, AIFF, AU, W64 and RF64. Not WAV's outer size, which is often wrong in sound files.
_SHORTENED_CHUNK = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.M)
_REMEDY = "Encode the recording again."


def decode(content: bytes, dtype: str = "float64") -> tuple[Array, int]:
    """The samples as (frames, channels), and their rate. The lengths are libsndfile's."""
    if content.startswith(ogg.MAGIC) and (decoded := decode_vorbis(content, ogg.check_pages(content))):
        return decoded[0].astype(dtype, copy=False), decoded[1]
    return decode_any(content, dtype)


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
    return (samples[:frames], info.sample_rate) if frames == pages.granule else None


def decode_any(content: bytes, dtype: str) -> tuple[Array, int]:
    import soundfile  # Archives of plain Vorbis never need it.

    try:
        with _as_file(content) as source, soundfile.SoundFile(source) as file:
            if file.frames * file.channels > min(MAX_SAMPLES, len(content) * _MAX_SAMPLES_PER_BYTE):
                raise BadSequenceError(f"the audio claims an impossible length of {file.frames:,} frames. {_REMEDY}")
            samples: Array = file.read(file.frames, dtype, always_2d=True)
            _check_complete(file, content, len(samples))
            if file.subtype in ("FLOAT", "DOUBLE") and not np.isfinite(samples).all():
                raise BadSequenceError(f"the audio has samples that are NaN or infinite. {_REMEDY}")
            return samples, file.samplerate
    except soundfile.LibsndfileError as error:
        problem = error.error_string.rstrip(".") if content else "the file is empty"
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


def _check_complete(file: Any, content: bytes, frames: int) -> None:
    declared = file.frames
    if file.format == "MP3" and not _mp3_states_length(content):
        return  # libsndfile only estimates the length.
    # For uncompressed formats, libsndfile replaces the header's length with what is there.
    if file.format == "NIST" and (count := re.search(rb"sample_count -i (\d+)", content[:1024])):
        declared = int(count[1])
    if frames < declared:
        raise BadSequenceError(f"the audio is cut short: {frames:,} of {declared:,} frames are there. {_REMEDY}")
    if (sizes := _SHORTENED_CHUNK.search(file.extra_info)) and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_SIZE:
        raise BadSequenceError(f"the audio is cut short: {sizes[2]} of {sizes[1]} bytes are there. {_REMEDY}")


def _mp3_states_length(content: bytes) -> bool:
    """Whether the first frame, after any ID3 tag, is a Xing header."""
    start = 0
    if content.startswith(b"ID3"):
        start = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(content[6:10])))
    return re.search(b"Xing|Info", content[start : start + 48]) is not None
