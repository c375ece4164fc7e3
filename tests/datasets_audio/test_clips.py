import functools
import io
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from datasets_audio.helpers import encoded, noise, ogg_pages
from returnn_core import BadSequenceError
from returnn_core_datasets_audio import Clip, clips

RATE = 8000
SECONDS = 10
WAV = encoded(noise(RATE, 3), RATE, "WAV")


@functools.cache
def long_recording(form):
    """With pauses, which make pages and frames uneven."""
    audible = np.repeat(np.random.RandomState(0).rand(SECONDS * 10) > 0.4, RATE // 10)
    content = encoded(noise(SECONDS * RATE) * audible, RATE, *form.split())
    return content, soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0]


@pytest.mark.parametrize("form", ["WAV", "FLAC", "NIST", "OGG VORBIS", "OGG OPUS", "MP3"])
@given(first=st.integers(0, SECONDS * RATE - 1) | st.integers(79000, 79999), frames=st.integers(1, RATE // 2))
def test_a_window_equals_that_part_of_the_whole_and_does_not_decode_it(tmp_path, monkeypatch, form, first, frames):
    content, whole = long_recording(form)
    path = tmp_path / "packed"
    path.write_bytes(b"before" + content + b"after")
    monkeypatch.delattr(clips, "decode", raising=False)
    samples, rate = Clip(path, offset=6, size=len(content), start=first / RATE, duration=frames / RATE).load()
    assert rate == RATE
    np.testing.assert_allclose(samples, whole[first : first + frames], atol=1e-3 if "OPUS" in form else 1e-6, rtol=0)


def test_start_and_duration_are_each_rounded_half_up():
    whole, _ = Clip(WAV).load()
    np.testing.assert_array_equal(Clip(WAV, start=2.5 / RATE, duration=4.5 / RATE).load()[0], whole[3:8])
    np.testing.assert_array_equal(Clip(WAV, start=0.10006, duration=0.29994).load()[0], whole[800:3200])
    np.testing.assert_array_equal(Clip(WAV, start=0.01).load()[0], whole[80:])


@pytest.mark.parametrize(("channel", "columns"), [(1, [1]), ([2, 0], [2, 0]), (None, [0, 1, 2])])
def test_channels(channel, columns):
    whole = soundfile.read(io.BytesIO(WAV))[0]
    np.testing.assert_array_equal(Clip(WAV, channel=channel).load("float64")[0], whole[:, columns])


def test_seconds_come_from_the_header():
    assert Clip(WAV, start=0.25).seconds() == 0.75


@pytest.mark.parametrize(
    ("clip", "message"),
    [
        (Clip(WAV, start=0.9, duration=0.7), "from 0.9 s to 1.6 s, but the audio lasts 1 s"),
        (Clip(WAV, start=1.0, duration=0.1), "but the audio lasts 1 s"),
        (Clip(WAV, start=-1), "starts at -1 s"),
        (Clip(WAV, duration=float("nan")), "lasts nan s"),
        (Clip(WAV, channel=3), "no channel 3"),
        (Clip(WAV, channel=-1), "no channel -1"),
        (Clip(WAV, offset=5, size=len(WAV)), "from byte 5 on"),
        (Clip(WAV[:-600], start=0.9, duration=0.1), "cut short"),
        (Clip("nowhere.wav"), "cannot read nowhere.wav"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_impossible_clips(clip, message):
    with pytest.raises(BadSequenceError, match=message):
        clip.load()


def test_a_missing_page_does_not_shift_a_window():
    pages = ogg_pages(long_recording("OGG VORBIS")[0])
    with pytest.raises(BadSequenceError, match="has a hole"):
        Clip(b"".join(pages[:3] + pages[4:]), start=1, duration=3).load()


def test_a_claim_beyond_a_memory_cap_is_a_clear_error(tmp_path):
    content = encoded(noise(100_000), RATE, "FLAC")
    (tmp_path / "a.flac").write_bytes(content[:22] + (2_000_000_000).to_bytes(4) + content[26:])
    code = (
        "import resource, sys, returnn_core_datasets_audio as audio\n"
        "resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))\n"
        "audio.Clip(sys.argv[1]).load()"
    )
    result = subprocess.run([sys.executable, "-c", code, tmp_path / "a.flac"], capture_output=True, text=True)
    assert f"UserError: {tmp_path}/a.flac: the audio does not fit into the memory" in result.stderr


def test_a_file_past_the_limit_is_refused_from_its_size(tmp_path):
    with open(tmp_path / "huge.wav", "wb") as file:
        file.truncate(5 << 30)
    with pytest.raises(BadSequenceError, match=r"huge\.wav: .*limit of 4,294,967,296 bytes"):
        Clip(tmp_path / "huge.wav").load()
