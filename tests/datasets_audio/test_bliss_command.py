import ast
import gzip
import zipfile
from pathlib import Path

import numpy as np
import pytest

from datasets_audio.helpers import RAW, encoded, read_all, texts
from returnn_core import UserError
from returnn_core_datasets_audio.commands.bliss_to_ogg_zip import main
from returnn_core_datasets_rasr import ArchiveWriter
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


@pytest.mark.parametrize(("ending", "error"), [("opus", 0.03), ("flac", 1e-4)])
def test_other_codecs(ending, error):
    archive = convert(one_recording('<segment start="0.5" end="1.5"/>'), "--format", ending)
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
        (CORPUS, ["--sprint_cache", "x", "--no_conversion"], "--sprint_cache cannot apply"),
        (CORPUS, ["--sprint_cache", "x", "--feat_sample_rate", "64"], "even number of samples"),
        (CORPUS, ["--ffmpeg_resample", "16"], "--ffmpeg_resample is 16"),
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


def test_parts_that_are_packed_apart_can_be_copied_over_one_another():
    Path("other.wav").write_bytes(encoded(-SWEEP, container="WAV"))
    Path("c.xml").write_text(
        CORPUS.replace('"s"><recording name="r" audio="sweep', '"s"><recording name="R" audio="other'), "utf-8"
    )
    members = {}
    for number, tag in enumerate(["c/r/a", "c/s/R/a"]):
        Path("subset").write_text(tag)
        assert main(["c.xml", "--output", f"{number}.zip", "--subset_segment_file", "subset"]) == 0
        (entry,) = ast.literal_eval(zipfile.ZipFile(f"{number}.zip").read(f"{number}.txt").decode())
        members[entry["file"].lower()] = tag
    assert members == {"r/0.1_0.40.ogg": "c/r/a", "r/0.1_0.40_2.ogg": "c/s/R/a"}


@pytest.mark.parametrize("codec", ["pcm_s16le", "flac"])
def test_the_codec_of_the_input_leaves_the_output_vorbis(codec, caplog):
    archive = convert(one_recording('<segment start="0" end="1"/>'), "--ffmpeg_acodec", codec)
    assert zipfile.ZipFile(archive).read("out.ogg/r/0_1.ogg").startswith(b"OggS")
    assert ("use --format flac" in caplog.text) == (codec == "flac")


@pytest.mark.parametrize(
    ("form", "stated", "other"),
    [
        ("WAV ULAW", "pcm_mulaw", "pcm_alaw"),
        ("WAV PCM_16", "pcm_s16le", "pcm_s16be"),
        ("AU PCM_16", "pcm_s16be", "pcm_s8"),
    ],
)
def test_a_codec_that_contradicts_the_header_is_refused(form, stated, other):
    Path("other.snd").write_bytes(encoded(SWEEP, 8000, *form.split()))
    corpus = one_recording("<segment/>", "other.snd")
    with pytest.raises(UserError, match=f"--ffmpeg_acodec is {other}, but the header of .*other.snd says {stated}"):
        convert(corpus, "--ffmpeg_acodec", other)
    assert zipfile.is_zipfile(convert(corpus, "--ffmpeg_acodec", stated))


def test_mixed_rates_warn_unless_they_are_converted(caplog):
    Path("two.wav").write_bytes(encoded(np.stack([0 * SWEEP, SWEEP], 1), 16000, "WAV"))
    corpus = one_recording('<segment/></recording><recording name="q" audio="two.wav"><segment/>')
    flags = ["--ffmpeg_resample", "16000", "--number_of_channels", "1", "--format", "flac"]
    data = read_all(convert(corpus, *flags), RAW | {"sample_rate": 16000})
    assert len(data["c/r/1"]["data"]) == 32000
    np.testing.assert_allclose(data["c/q/1"]["data"][:, 0], SWEEP / 2, atol=1e-4)
    assert "differ" not in caplog.text
    convert(corpus, "--force")
    assert "1 at 8000 Hz with 1 channel(s), 1 at 16000 Hz with 2" in caplog.text


def feature_cache(name, tag, starts, seconds):
    starts = np.array(starts)
    with ArchiveWriter(name) as writer:
        writer.add_features(tag, np.zeros((len(starts), 2), np.float32), np.stack([starts, starts + seconds], 1))


def test_audio_is_cut_to_the_frames_of_a_feature_cache():
    # The second frame is a little late, silence was dropped before the third, and the last one overshoots.
    feature_cache("cache.1", "c/r/1", 0.5 + np.array([0, 0.0115, 0.125, 0.234375]), 0.0234375)
    feature_cache("cache.2", "c/r/other", [0], 0.01)
    corpus = one_recording('<segment start="0.5" end="0.75"><orth/></segment>')
    archive = convert(corpus, "--sprint_cache", "cache.*", "--format", "wav")
    segment = SWEEP[4000:6000]
    wanted = np.concatenate([segment[53:213], segment[1053:1133], segment[1928:], np.zeros(8)])
    np.testing.assert_allclose(read_all(archive, RAW)["c/r/1"]["data"][:, 0], wanted, atol=1e-4)
    assert "'duration': 0.25" in zipfile.ZipFile(archive).read("out.ogg.txt").decode()


@pytest.mark.parametrize(
    ("tag", "start", "flags", "message"),
    [
        ("c/r/2", 0.5, [], "no features for 1 segments: 'c/r/1'"),
        ("c/r/1", 0.8, [], "reach from 0.8 s to 0.81 s, beyond its audio"),
        ("c/r/1", 0.5, ["--raw_sample_rate", "16000"], "has 8000 Hz, but --raw_sample_rate is 16000"),
    ],
)
def test_a_feature_cache_that_does_not_fit(tag, start, flags, message):
    feature_cache("cache", tag, [start], 0.01)
    with pytest.raises(UserError, match=message):
        convert(one_recording('<segment start="0.5" end="0.75"/>'), "--sprint_cache", "cache", *flags)
    assert not list(Path().glob("out*"))
