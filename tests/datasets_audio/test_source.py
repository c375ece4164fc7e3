import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from datasets_audio.helpers import RAW, audio_archive, encoded, noise, opened, read_all, write_zip
from returnn_core import CachedFile, Stream, UserError, open_dataset
from returnn_core.testing import check_dataset
from returnn_core_datasets_audio import Clip, RecordingSource, Row, expand_paths

SAMPLES = np.arange(-4000, 4000) / 32768


class Manifest(RecordingSource):
    def __init__(self, path, audio, targets):
        super().__init__(audio, targets)
        self.lines = [json.loads(line) for file in expand_paths(path) for line in Path(file).read_text().splitlines()]
        self.streams["speaker"] = Stream("int32", sparse=True, dim=9, has_time=False)

    def tags(self):
        return [line["tag"] for line in self.lines]

    def rows(self, indices):
        for index in indices:
            line = self.lines[index]
            speaker = {"speaker": np.array(index, np.int32)}
            yield Row(line["tag"], line["text"], Clip(**line["clip"]), place=f"line {index + 1}", data=speaker)


def manifest(name, **clips):
    lines = [json.dumps({"tag": tag, "text": f"é {tag}", "clip": clip}) for tag, clip in clips.items()]
    Path(name).write_text("\n".join(lines))
    return {"class": Manifest, "path": name, "audio": RAW, "targets": {"class": "Utf8ByteTargets"}}


def read(spec):
    with open_dataset(spec) as dataset:
        return {seq.tag: seq.data for seq in dataset.epoch(1)}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.wav").write_bytes(encoded((SAMPLES * 32768).astype(np.int16), 8000, "WAV"))


def test_a_small_parser_is_a_whole_dataset():
    spec = manifest("m", whole={"file": "a.wav"}, part={"file": "a.wav", "start": 0.25, "duration": 0.125})
    data = read(spec)["part"]
    np.testing.assert_array_equal(data["data"][:, 0], SAMPLES[2000:3000])
    assert bytes(data["orth"]).decode() == data["raw"] == "é part"
    assert data["classes"].tolist() == list("é part".encode())
    assert data["speaker"] == 1
    assert pickle.loads(pickle.dumps(Manifest("m", None, targets=None))).tags() == ["whole", "part"]
    check_dataset(spec)


def test_the_format_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/audio.md").read_text("utf-8")
    example = {}
    exec(page.partition("## A format of your own")[2].split("```")[1].removeprefix("python"), example)
    segment = {"file": "a.wav", "start": 0.5, "text": ""}
    Path("s.json").write_text(
        json.dumps([segment | {"id": "x", "seconds": 0.5}, segment | {"id": "y", "seconds": 0.1}])
    )
    data = read(
        {"class": example["SegmentsDataset"], "path": "s.json", "audio": RAW, "targets": None, "seq_ordering": "sorted"}
    )
    assert list(data) == ["y", "x"]
    np.testing.assert_array_equal(data["y"]["data"][:, 0], SAMPLES[4000:4800])


def test_an_archive_passes_the_same_checks():
    path = audio_archive(Path("a.zip"), {f"{i}.ogg": encoded(noise(8000, seed=i)) for i in range(4)})
    check_dataset({"class": "OggZipDataset", "path": path, "audio": {"speed": [0.9, 1.1]}, "targets": None})


def test_missing_durations_are_measured_and_a_lost_file_can_be_skipped():
    spec = manifest("m", long={"file": "a.wav"}, lost={"file": "b.wav"}, short={"file": "a.wav", "start": 0.5})
    assert list(read(spec | {"seq_ordering": "sorted", "skip_bad_seqs": 1})) == ["short", "long"]
    with pytest.raises(UserError, match=r"line 2, sequence 'lost': cannot read b\.wav"):
        read(spec)


def test_a_recording_that_changes_is_an_error_that_cannot_be_skipped():
    with open_dataset(manifest("m", one={"file": "a.wav"}) | {"skip_bad_seqs": 9}) as dataset:
        assert len(list(dataset.epoch(1))) == 1
        Path("a.wav").write_bytes(b"something else")
        with pytest.raises(UserError, match=r"a\.wav has changed"):
            list(dataset.epoch(2))


@pytest.mark.parametrize("change", ["overwritten", "replaced", "grown"])
@pytest.mark.parametrize("audio", [RAW, None], ids=["audio", "texts"])
def test_an_archive_that_changes_is_an_error_that_cannot_be_skipped(change, audio):
    path = audio_archive(Path("a.zip"), {"x": encoded(noise(8000), container="WAV")})
    os.utime(path, (0, 0))
    with opened(path, audio, skip_bad_seqs=9) as dataset:
        if change == "overwritten":
            audio_archive(path, {"x": encoded(noise(8000, seed=1), container="WAV")})
        elif change == "replaced":
            write_zip(Path("new.zip"), {"y": b""}).replace(path)
        else:
            path.write_bytes(path.read_bytes() + b"more")
        with pytest.raises(UserError, match=r"a\.zip has changed"):
            list(dataset.epoch(1))


def test_mixed_sample_rates_warn_once_for_each_rate_unless_they_are_resampled(caplog):
    rates = [8000, 16000, 16000, 44100]
    path = audio_archive(Path("a.zip"), {str(i): encoded(noise(rate), rate, "WAV") for i, rate in enumerate(rates)})
    resampled = read_all(path, RAW | {"sample_rate": 16000, "resample": True})
    assert [len(data["data"]) for data in resampled.values()] == [16000] * 4
    assert not caplog.text
    read_all(path, RAW)
    assert caplog.text.count("several sample rates") == 2
    assert all(f"{rate} Hz" in caplog.text for rate in rates)


@pytest.mark.parametrize(("listed", "stored"), [("gr\u00fcn", "gru\u0308n"), ("gru\u0308n", "gr\u00fcn")])
@pytest.mark.parametrize("method", [0, 12], ids=["stored", "bzip2"])
def test_either_spelling_of_an_umlaut_finds_the_audio(listed, stored, method):
    index = repr([{"text": "", "duration": 1, "file": listed}])
    write_zip("a.zip", {"a.txt": index, f"a/{stored}": Path("a.wav").read_bytes()}, method)
    Path("a").mkdir()
    Path("a.wav").rename(f"a/{stored}")
    Path("a.txt").write_text(index, "utf-8")
    for path in ("a.zip", "a"):
        np.testing.assert_array_equal(read_all(path, RAW)[listed]["data"][:, 0], SAMPLES)


@pytest.mark.parametrize(
    ("path", "names"),
    [
        ("s-{008..010}.tar", ["s-008.tar", "s-009.tar", "s-010.tar"]),
        ("s__OP_9..10_CL_.tar", ["s_9.tar", "s_10.tar"]),
        (["b{0..1}/[0..1]", Path("c")], ["b0/0", "b0/1", "b1/0", "b1/1", "c"]),
        ("**/*.wav", ["a.wav"]),
    ],
)
def test_paths(path, names):
    assert expand_paths(path) == names


def test_a_name_that_exists_is_not_expanded():
    Path("{0..1}*").touch()
    assert expand_paths("{0..1}*") == ["{0..1}*"]


@pytest.mark.parametrize(
    ("path", "message"),
    [("{3..1}", "counts down"), ("{0..9999}{0..9999}", "limit of 1,000,000"), ("*.tar", "No file"), (3, "path is 3")],
)
def test_wrong_paths(path, message):
    with pytest.raises(UserError, match=message):
        expand_paths(path)


def test_ranges_work_in_cached_files_and_urls():
    spec = manifest("m0", first={"file": "a.wav"})
    manifest("m1", second={"file": "a.wav"})
    for path in (CachedFile("m{0..1}"), f"file://{Path.cwd()}/m{{0..1}}", [CachedFile("m0"), "m1"]):
        assert list(read(spec | {"path": path})) == ["first", "second"]
