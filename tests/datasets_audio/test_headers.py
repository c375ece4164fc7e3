"""Files whose headers are wrong, missing or unfinished are read whole or refused."""

import io

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from datasets_audio.helpers import encoded, noise
from returnn_core import BadSequenceError
from returnn_core_datasets_audio import Clip

WAV = encoded(noise(4000), 8000, "WAV")
ID3 = b"ID3\3\0\0\0\0\0\x08" + bytes(8)
LOUD_THEN_QUIET = np.concatenate([noise(8000), 0.05 * np.sin(np.arange(40000) / 10)])
MP3 = encoded(LOUD_THEN_QUIET, 16000, "MP3")
PIPED_MP3 = MP3[MP3.index(b"\xff\xf3", 200) :]  # Without the first frame, which holds only the length.


def load(content, **window):
    return Clip(content, **window).load()[0]


def with_flac_length(content, frames):
    return content[:22] + frames.to_bytes(4) + content[26:]


@given(frames=st.integers(1, 300) | st.integers(1, 20000), rate=st.sampled_from([8000, 11025, 12000]), data=st.data())
def test_flac_that_states_too_little_is_read_whole(frames, rate, data):
    content = encoded(noise(frames, seed=frames), rate, "FLAC")
    stated = data.draw(st.just(0) | st.just(frames // 4096 * 4096) | st.integers(0, frames))
    np.testing.assert_array_equal(
        load(with_flac_length(content, stated)), soundfile.read(io.BytesIO(content), always_2d=True)[0]
    )


@pytest.mark.parametrize("block_sizes", [(16, 4096), (4096, 4608), (8192, 8192)])
def test_flac_is_read_whole_if_its_block_sizes_are_off_too(block_sizes):
    content = encoded(noise(10000), 8000, "FLAC")
    altered = content[:8] + b"".join(size.to_bytes(2) for size in block_sizes) + content[12:]
    np.testing.assert_array_equal(load(with_flac_length(altered, 5000)), load(content))


def test_flac_of_many_frames_without_a_length():
    content = with_flac_length(encoded(np.zeros(600_000), 8000, "FLAC"), 0)
    assert len(load(content)) == 600_000
    assert len(load(content, start=70, duration=1)) == 8000


def test_flac_without_a_length_is_refused_when_cut():
    with pytest.raises(BadSequenceError):
        load(with_flac_length(encoded(noise(9000), 8000, "FLAC"), 0)[:-100])


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
def test_flac_that_states_too_little_and_lost_its_last_frame_is_refused(subtype):
    stereo = np.stack([noise(9000), noise(9000, seed=1)], 1)
    content = with_flac_length(encoded(stereo, 8000, "FLAC", subtype), 100)
    assert len(load(content)) == 9000
    two_frames = len(encoded(stereo[: 2 * 4096], 8000, "FLAC", subtype))
    with pytest.raises(BadSequenceError, match="nor the MD5 sum"):
        load(content[:two_frames])


def test_a_window_goes_on_past_the_length_that_a_flac_states():
    content = encoded(noise(16000), 8000, "FLAC")
    short = with_flac_length(content, 12000)
    np.testing.assert_array_equal(load(short, start=1), load(content)[8000:])
    np.testing.assert_array_equal(load(short, start=1, duration=0.75), load(content)[8000:14000])


def test_mp3_without_a_length_is_read_whole():
    assert soundfile.info(io.BytesIO(PIPED_MP3)).frames < 48000
    samples = load(PIPED_MP3)[:, 0]
    delay = 1105  # Of encoder and decoder, which only the missing frame tells.
    np.testing.assert_allclose(samples[delay : delay + 48000], load(MP3)[:, 0], atol=1e-4)
    np.testing.assert_array_equal(load(PIPED_MP3, start=2.5, duration=0.25)[:, 0], samples[40000:44000])
    assert len(load(ID3 + PIPED_MP3 + PIPED_MP3)) == 2 * len(samples)


@given(st.integers(0, 900) | st.integers(0, len(MP3) - 1))
def test_any_cut_of_an_mp3_that_states_its_length_is_refused(position):
    with pytest.raises(BadSequenceError):
        load(MP3[:position])


def test_tags_around_an_mp3_are_harmless():
    np.testing.assert_array_equal(load(ID3 + MP3 + b"TAG" + bytes(125)), load(MP3))


@pytest.mark.parametrize("between", [b"", ID3, b"TAG" + bytes(125)], ids=["nothing", "ID3v2", "ID3v1"])
def test_joined_mp3_files_are_refused(between):
    with pytest.raises(BadSequenceError, match="joined"):
        load(MP3 + between + MP3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PIPED_MP3[:-10], "cut short"),
        (PIPED_MP3[:2000] + PIPED_MP3[2100:], "has a hole"),
        (PIPED_MP3 + ID3 + PIPED_MP3, "joined"),
        (PIPED_MP3 + encoded(noise(9000), 44100, "MP3"), "changes its rate"),
    ],
    ids=["cut", "hole", "joined", "rates"],
)
def test_damaged_mp3_without_a_length_is_refused(content, message):
    with pytest.raises(BadSequenceError, match=message):
        load(content)


@pytest.mark.parametrize("form", ["WAV", "WAV FLOAT", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "FLAC"])
def test_joined_files_are_refused(form):
    content = encoded(noise(4001), 8000, *form.split())
    assert len(load(content)) == 4001
    with pytest.raises(BadSequenceError):
        load(content + content)


@pytest.mark.parametrize(("outer", "inner"), [(36, 0), (0, 0), (2036, 2000), (8036, 2000)])
def test_an_unfinished_wav_header_is_refused(outer, inner):
    with pytest.raises(BadSequenceError, match="header leaves out"):
        load(WAV[:4] + outer.to_bytes(4, "little") + WAV[8:40] + inner.to_bytes(4, "little") + WAV[44:])


def test_files_that_were_written_to_a_pipe_are_read_whole():
    aiff = encoded(noise(4000), 8000, "AIFF")
    assert len(load(aiff[:4] + bytes(4) + aiff[8:22] + bytes(4) + aiff[26:42] + bytes(4) + aiff[46:])) == 4000
    wave64 = encoded(noise(4000), 8000, "W64")
    size = wave64.index(b"data") + 16
    assert len(load(wave64[:size] + b"\xff" * 7 + b"\x7f" + wave64[size + 8 :])) == 4000
    assert len(load(ID3 + with_flac_length(encoded(noise(4000), 8000, "FLAC"), 0))) == 4000


def test_a_wav_that_libsndfile_left_unfinished_is_read_whole():
    assert len(load(WAV[:4] + b"\x08\0\0\0" + WAV[8:40] + bytes(4) + WAV[44:])) == 4000


@pytest.mark.parametrize("tail", [b"\0", bytes(500), b"LIST\4\0\0\0INFO", ID3, b"TAG" + b"x" * 125])
def test_metadata_after_the_audio_is_harmless(tail):
    np.testing.assert_array_equal(load(WAV + tail), load(WAV))


@pytest.mark.parametrize("form", ["WAV", "W64", "AIFF", "FLAC", "MP3"])
@given(position=st.integers(0, 120), mask=st.integers(1, 255))
def test_an_altered_header_gives_audio_or_a_clear_error(form, position, mask):
    content = bytearray(encoded(noise(3000), 8000, form))
    content[position] ^= mask
    try:
        samples = load(bytes(content))
    except BadSequenceError as error:
        assert "Encode" in str(error)
    else:
        assert np.isfinite(samples).all()
