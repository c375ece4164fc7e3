import ast
import gzip
import zipfile
from pathlib import Path

import numpy as np
import pytest

from datasets_audio.helpers import RAW, encoded, read_all, texts
from returnn_core import UserError
from returnn_core_datasets_audio.commands.bliss_to_ogg_zip import main
from support import cli_error, run_cli

SWEEP = 0.5 * np.sin((np.arange(16000) / 400) ** 2)
CORPUS = """<?xml version="1.0" encoding="UTF-8"?>
<corpus name="c">
  <recording name="r" audio="sweep.wav">
    <speaker name="ann"/>
    <segment name="a" start="0.1" end="0.40"><speaker name="bob"/><orth> it's
       café &amp; co </orth></segment>
    <segment start="1.5" end="inf"><orth/></segment>
  </recording>
  <subcorpus name="s"><recording name="r" audio="sweep.wav">
    <segment name="a" start="0.1" end="0.40"><orth>again</orth></segment>
  </recording></subcorpus>
</corpus>
"""
TEXTS = {"c/r/a": "it's café & co", "c/r/2": "", "c/s/r/a": "again"}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sweep.wav").write_bytes(encoded(SWEEP, container="WAV"))


def convert(corpus, *flags):
    Path("c.xml").write_bytes(corpus if isinstance(corpus, bytes) else corpus.encode())
    assert main(["c.xml", "--output", "out.ogg.zip", *flags]) == 0
    return "out.ogg.zip"


def one_recording(segments, audio="sweep.wav"):
    return f'<corpus name="c"><recording name="r" audio="{audio}">{segments}</recording></corpus>'


def test_the_command_line_of_the_sisyphus_job():
    Path("c.xml.gz").write_bytes(gzip.compress(CORPUS.encode()))
    flags = ["--raw_sample_rate", 8000, "--feat_sample_rate", 100, "--ffmpeg_acodec", "libvorbis"]
    run_cli("bliss-to-ogg-zip", "c.xml.gz", "--output", "out.ogg.zip", *flags)
    archive = zipfile.ZipFile("out.ogg.zip")
    assert {"out.ogg/", "out.ogg/r/", "out.ogg/r/0.1_0.40.ogg"} < set(archive.namelist())
    entries = ast.literal_eval(archive.read("out.ogg.txt").decode())
    assert [(entry["speaker_name"], entry["duration"]) for entry in entries] == [
        ("bob", 0.3),
        ("ann", 0.5),
        (None, 0.3),
    ]
    assert texts("out.ogg.zip") == TEXTS
    data = read_all("out.ogg.zip", RAW)
    np.testing.assert_allclose(data["c/r/a"]["data"][:, 0], SWEEP[800:3200], atol=0.08)
    np.testing.assert_allclose(data["c/r/2"]["data"][:, 0], SWEEP[12000:], atol=0.08)
    assert "--force" in cli_error("bliss-to-ogg-zip", "c.xml.gz", "--output", "out.ogg.zip")


@pytest.mark.parametrize(
    "content",
    [
        ("\ufeff\r\n" + CORPUS.replace("\n", "\r\n")).encode(),
        CORPUS.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
        CORPUS.replace("UTF-8", "UTF-16").encode("utf-16"),
    ],
    ids=["bom and crlf", "latin-1", "utf-16"],
)
def test_encodings(content):
    assert texts(convert(content)) == TEXTS


def test_texts_alone_of_a_subset_need_no_recordings(caplog):
    Path("sweep.wav").unlink()
    Path("subset").write_text("c/s/r/a\nc/r/a\nc/r/zzz\n")
    assert list(texts(convert(CORPUS, "--no_ogg", "--subset_segment_file", "subset"))) == ["c/r/a", "c/s/r/a"]
    assert zipfile.ZipFile("out.ogg.zip").namelist() == ["out.ogg/", "out.ogg.txt"]
    assert "c/r/zzz" in caplog.text


def test_no_conversion_copies_the_recording():
    Path("sweep.ogg").write_bytes(content := encoded(SWEEP))
    convert(one_recording('<segment start="0.0" end="2.0"/>', "sweep.ogg"), "--no_conversion")
    assert zipfile.ZipFile("out.ogg.zip").read("out.ogg/r/0.0_2.0.ogg") == content


@pytest.mark.parametrize(("codec", "ending", "error"), [("libopus", "opus", 0.03), ("flac", "flac", 1e-4)])
def test_other_codecs(codec, ending, error):
    archive = convert(one_recording('<segment start="0.5" end="1.5"/>'), "--ffmpeg_acodec", codec)
    assert f"out.ogg/r/0.5_1.5.{ending}" in zipfile.ZipFile(archive).namelist()
    assert np.std(read_all(archive, RAW)["c/r/1"]["data"][:, 0] - SWEEP[4000:12000]) < error


def test_includes_and_tracks():
    Path("parts").mkdir()
    Path("parts/two.wav").write_bytes(encoded(np.stack([0 * SWEEP, SWEEP], 1), container="WAV"))
    Path("parts/p.xml").write_text(one_recording('<segment track="0"/><segment track="1"/>', "two.wav"))
    data = read_all(convert('<corpus name="all"><include file="parts/p.xml"/></corpus>'), RAW)
    assert {tag: round(float(values["data"].max()), 1) for tag, values in data.items()} == {
        "all/r/1": 0,
        "all/r/2": 0.5,
    }


def test_a_segment_that_outlasts_its_recording_is_cut_with_a_warning(caplog):
    assert len(read_all(convert(one_recording('<segment start="1" end="5"/>')), RAW)["c/r/1"]["data"]) == 8000
    assert "ends at 5.0 s, but sweep.wav lasts 2.0 s" in caplog.text


@pytest.mark.parametrize(
    ("corpus", "flags", "message"),
    [
        (CORPUS, ["--sprint_cache", "x"], "--sprint_cache is not supported"),
        (CORPUS, ["--ffmpeg_acodec", "aac"], "aac is not supported"),
        (CORPUS, ["--no_conversion"], "segment 'c/r/a': it is only a part"),
        (CORPUS[:-12], [], r"c\.xml is not well-formed XML.*line 11"),
        ("<lexicon/>", [], "not <corpus>"),
        (one_recording(""), [], "has no segments"),
        (one_recording("<segment/>", "sweap.wav"), [], r"recording 'r'.*Did you mean sweep\.wav"),
        (one_recording("<segment/>", "c.xml"), [], "segment 'c/r/1'.*cannot decode"),
        (one_recording('<segment start="1,5" end="2"/>'), [], "starts at '1,5'"),
        (one_recording('<segment start="1" end="0.5"/>'), [], "ascending"),
        (one_recording('<segment/><segment start="3" end="4"/>'), [], "starts at 3 s, but sweep.wav lasts"),
        (one_recording('<segment name="x"/>' * 2), [], "several segments named 'c/r/x'"),
        ('<corpus name="c"><include file="c.xml"/></corpus>', [], "include itself"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_input_writes_nothing(corpus, flags, message):
    with pytest.raises(UserError, match=message):
        convert(corpus, *flags)
    assert not list(Path().glob("out*"))
