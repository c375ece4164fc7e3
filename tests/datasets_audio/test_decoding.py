import io
import os

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from datasets_audio.helpers import RAW, audio_archive, encoded, noise, ogg_pages, read_all, with_granule
from returnn_core import BadSequenceError
from returnn_core_datasets_audio.decoding import decode, decode_flac, decode_vorbis
from returnn_core_datasets_audio.ogg import check_pages
from support import recordings

VORBIS = encoded(noise(40000))
FLAC = encoded(noise(10000), container="FLAC")
PAGES = ogg_pages(VORBIS)


def by_soundfile(content):
    return soundfile.read(io.BytesIO(content), always_2d=True)[0]


@given(
    frames=st.integers(1, 600) | st.integers(1, 20000),
    channels=st.sampled_from([1, 2]),
    rate=st.sampled_from([8000, 16000, 22050, 48000]),
    gain=st.sampled_from([0, 1, 2.5]),
)
def test_the_fast_vorbis_decoder_equals_soundfile(frames, channels, rate, gain):
    samples = noise(frames, channels) * gain
    samples[frames // 3 : frames // 2] = 0  # The onset makes the encoder switch block sizes.
    content = encoded(samples, rate)
    decoded, decoded_rate = decode_vorbis(content, check_pages(content))
    assert decoded_rate == rate
    np.testing.assert_allclose(decoded, by_soundfile(content), atol=2e-6, rtol=0)


@given(
    frames=st.integers(1, 600) | st.integers(1, 20000),
    channels=st.sampled_from([1, 2, 6]),
    subtype=st.sampled_from(["PCM_S8", "PCM_16", "PCM_24"]),
    tone=st.sampled_from([0, 0.5]),
    hiss=st.sampled_from([0, 0.001, 1]),
)
def test_the_fast_flac_decoder_equals_soundfile(frames, channels, subtype, tone, hiss):
    samples = (noise(frames, channels).T * hiss + tone * np.sin(np.arange(frames) / 9)).T
    content = encoded(samples, 22050, "FLAC", subtype)
    decoded, rate = decode_flac(content)
    assert rate == 22050
    np.testing.assert_array_equal(decoded, by_soundfile(content))


@given(st.integers(200, len(FLAC) - 1), st.integers(1, 255))
def test_any_cut_or_altered_byte_in_the_frames_of_flac_is_refused(position, mask):
    for content in (FLAC[:position], FLAC[:position] + bytes([FLAC[position] ^ mask]) + FLAC[position + 1 :]):
        with pytest.raises(BadSequenceError):
            decode(content)


def test_surround_sound_equals_soundfile():
    content = encoded(noise(2000, 6), 48000)
    np.testing.assert_allclose(decode(content)[0], by_soundfile(content), atol=2e-6, rtol=0)


@pytest.mark.parametrize("shift", [-100, 5000])
def test_a_stream_that_does_not_start_at_zero_equals_soundfile(shift):
    moved = [with_granule(page, int.from_bytes(page[6:14], "little") + shift) for page in PAGES[2:]]
    content = b"".join(PAGES[:2] + moved)
    np.testing.assert_allclose(decode(content)[0], by_soundfile(content), atol=2e-6, rtol=0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VORBIS[:-10], "end-of-stream page is missing"),
        (b"".join(PAGES[:-1]), "end-of-stream page is missing"),
        (b"".join(PAGES[:3] + PAGES[4:]), "has a hole"),
        (b"".join([*PAGES[:3], bytes(len(PAGES[3])), *PAGES[4:]]), "has a hole"),
        (VORBIS[:-100] + bytes(100), "fails its checksum"),
        (VORBIS + VORBIS, "followed by another"),
        (b"".join([*PAGES[:-1], with_granule(PAGES[-1], 50000)]), "of 50,000 frames"),
        (b"".join([*PAGES[:-1], with_granule(PAGES[-1], 1 << 60)]), "impossible length"),
        (b"", "the file is empty"),
        (b"no audio at all" * 9, "cannot decode"),
        (encoded(np.array([0.1, np.nan]), container="WAV", subtype="FLOAT"), "NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_refused(content, message):
    with pytest.raises(BadSequenceError, match=message):
        decode(content)


@given(st.integers(0, len(VORBIS) - 1), st.integers(1, 255))
def test_any_cut_or_altered_byte_in_ogg_is_refused(position, mask):
    for content in (VORBIS[:position], VORBIS[:position] + bytes([VORBIS[position] ^ mask]) + VORBIS[position + 1 :]):
        with pytest.raises(BadSequenceError):
            decode(content)


@pytest.mark.parametrize("form", ["WAV", "FLAC", "NIST", "AIFF", "AU", "MP3", "OGG OPUS", "WAV PCM_32", "RF64", "W64"])
def test_other_formats_equal_soundfile_and_are_refused_when_cut(form):
    content = encoded(noise(20000), 8000, *form.split())
    np.testing.assert_allclose(decode(content)[0], by_soundfile(content), atol=1e-6 if form == "MP3" else 0, rtol=0)
    with pytest.raises(BadSequenceError):
        decode(content[: len(content) * 2 // 3])


def test_harmless_oddities_are_read(monkeypatch):
    assert len(decode(VORBIS + b"TAG" + bytes(125))[0]) == 40000
    wav = encoded(noise(100), container="WAV")
    piped = wav[:4] + b"\xff" * 4 + wav[8:40] + b"\xff" * 4 + wav[44:]
    assert len(decode(piped)[0]) == 100
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert len(decode(wav)[0]) == 100


def test_decoding_leaves_no_descriptor_open():
    wav, before = encoded(noise(100), container="WAV"), len(os.listdir("/dev/fd"))
    for _ in range(20):
        decode(wav)
        with pytest.raises(BadSequenceError):
            decode(b"nothing")
    assert len(os.listdir("/dev/fd")) <= before


@pytest.mark.parametrize(
    ("name", "frames", "channels"),
    [
        ("2412-153948-0000.flac", 186560, 1),
        ("LJ002-0020.wav", 33949, 1),
        ("common_voice_en_651325.mp3", 114048, 1),
        ("mono_c0.opus", 4043, 1),
        ("stereo.opus", 8043, 2),
        ("stereo.sph", 8000, 2),
        ("stereo.wav", 8000, 2),
    ],
)
def test_real_recordings_in_an_archive(tmp_path, name, frames, channels):
    content = (recordings("audio") / name).read_bytes()
    (data,) = read_all(audio_archive(tmp_path / "a.zip", {name: content}), RAW | {"num_channels": channels}).values()
    assert data["data"].shape == (frames, channels, 1)
    np.testing.assert_allclose(data["data"][..., 0], by_soundfile(content), atol=1e-6)
