import ast
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_audio.helpers import RAW, encoded, noise, read_all, texts
from returnn_core import UserError
from returnn_core_datasets_audio import OggZipWriter

TONE = 0.5 * np.sin(np.arange(4000) / 5)


def test_audio_comes_back(tmp_path):
    path, pcm = tmp_path / "a.ogg.zip", np.array([-32768, -1, 0, 32767], np.int16)
    with OggZipWriter(path) as writer:
        writer.add("lossy", "a", TONE, 8000, speaker_name="s")
        writer.add("lossless", "b", pcm, 8000, file="x/y.flac")
        writer.add_encoded("ready", "c", encoded(TONE, 8000, "WAV", "FLOAT"), file="z.wav")
        assert not path.exists()
    data = {tag: values["data"][:, 0] for tag, values in read_all(path, RAW).items()}
    np.testing.assert_allclose(data["lossy"], TONE, atol=0.05)
    np.testing.assert_array_equal(data["lossless"] * 32768, pcm)
    np.testing.assert_array_equal(data["ready"], TONE.astype(np.float32))
    index = ast.literal_eval(zipfile.ZipFile(path).read("a.ogg.txt").decode())
    assert index[0] == {"text": "a", "speaker_name": "s", "file": "0.ogg", "seq_name": "lossy", "duration": 0.5}


@given(st.dictionaries(st.text("a'\"\\\n]é", min_size=1), st.text() | st.text("[]\n\r\u2028'\"\\"), min_size=1))
def test_any_text_stays_text_on_a_line_of_its_own(tmp_path, by_tag):
    with OggZipWriter(tmp_path / "a.zip") as writer:
        for tag, text in by_tag.items():
            writer.add_text(np.str_(tag), text, np.float32(1.5))
    first, *lines, last = zipfile.ZipFile(tmp_path / "a.zip").read("a.txt").decode().splitlines()
    assert (first, last) == ("[", "]")
    assert [ast.literal_eval(line)[0]["text"] for line in lines] == list(by_tag.values())
    assert texts(tmp_path / "a.zip") == by_tag


def test_a_failure_keeps_the_old_file_and_leaves_nothing_behind(tmp_path):
    (path := tmp_path / "a.zip").write_bytes(b"old")
    with pytest.raises(FileNotFoundError), OggZipWriter(path) as writer:
        writer.add("t", "", TONE, 8000)
        (tmp_path / "input.wav").read_bytes()
    with pytest.raises(UserError, match="no sequences"), OggZipWriter(path):
        pass
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_full_disk_is_reported_and_leaves_nothing_behind(tmp_path):
    script = (
        "import resource, returnn_core_datasets_audio as audio\n"
        "with audio.OggZipWriter('a.zip') as writer:\n"
        "    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
        "    writer.add('t', '', [0.0] * 20000, 8000, file='t.wav')"
    )
    result = subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "Cannot write a.zip: File too large" in result.stderr.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_zip64(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    with OggZipWriter(tmp_path / "a.zip") as writer:
        for tag in "ab":
            writer.add(tag, "", TONE, 8000)
    assert b"PK\6\6" in (tmp_path / "a.zip").read_bytes()
    assert list(read_all(tmp_path / "a.zip", RAW)) == ["a", "b"]


def test_a_long_recording_does_not_crash_the_encoder(tmp_path):
    with OggZipWriter(tmp_path / "a.zip") as writer:
        writer.add("long", "", np.zeros(2_500_000), 16000)
    assert len(read_all(tmp_path / "a.zip", RAW)["long"]["data"]) == 2_500_000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tag": "first"}, "tag is empty or taken"),
        ({"text": None}, "have to be strings"),
        ({"samples": noise(2, 100)}, r"shape \(2, 100\)"),
        ({"samples": [0.0, np.nan]}, "finite floats"),
        ({"samples": np.array([1, 2], np.int64)}, "int16 or int32"),
        ({"samples": []}, "no samples"),
        ({"sample_rate": 10**7}, "sample rate is 10000000"),
        ({"file": "0.ogg"}, "is taken"),
        ({"file": "../x.ogg"}, "plain relative path"),
        ({"file": "x.mp4"}, "ends in '.mp4'"),
        ({"speaker_name": object()}, "plain literals"),
    ],
)
def test_a_refused_sequence_leaves_the_archive_sound(tmp_path, change, message):
    with OggZipWriter(tmp_path / "a.zip") as writer:
        writer.add("first", "", TONE, 8000)
        with pytest.raises(UserError, match=rf"a\.zip, sequence .*{message}"):
            writer.add(**{"tag": "second", "text": "", "samples": TONE, "sample_rate": 8000} | change)
    assert list(read_all(tmp_path / "a.zip", RAW)) == ["first"]


def test_misuse(tmp_path):
    with pytest.raises(UserError, match=r"ends in \.zip"):
        OggZipWriter(tmp_path / "a.ogg")
    with pytest.raises(UserError, match="not open"):
        OggZipWriter(tmp_path / "a.zip").add_text("t", "")
    with pytest.raises(UserError, match="Cannot write"), OggZipWriter(tmp_path / "absent" / "a.zip"):
        pass
