"""Against the real lhotse, webdataset and datasets. The first two are not installed by default."""

import ast
import io
import itertools
import json
import zipfile

import datasets
import numpy as np
import pytest
import soundfile

import returnn_core
from datasets_corpora.helpers import BYTES, RAW, read, spec, tags, texts, write_lines, write_tar
from returnn_core_engine_torch import DataLoader
from support import recordings

lhotse = pytest.importorskip("lhotse", reason="needs lhotse, which only these tests use")
webdataset = pytest.importorskip("webdataset", reason="needs webdataset, which only these tests use")


@pytest.fixture
def windows(tmp_path):
    """Cuts at odd times, in recordings of noise."""
    random = np.random.default_rng(0)
    cuts = []
    for number in range(6):
        path = tmp_path / f"{number}.flac"
        soundfile.write(path, random.uniform(-0.3, 0.3, (random.integers(100_000, 120_000), 2)), 16000)
        recording = lhotse.Recording.from_file(path)
        start, duration = random.uniform(0.3, 3, 2).round(5).tolist()
        if number < 2:
            start, duration = 0, recording.duration
        said = lhotse.SupervisionSegment(f"s{number}", recording.id, 0, duration, number % 2, text=f"text {number}")
        cuts.append(lhotse.MonoCut(f"a.b/{number}", start, duration, number % 2, [said], recording=recording))
    return cuts


def assert_same(path, cuts, features=False):
    seqs = read("LhotseDataset", path, audio=None if features else RAW)
    assert tags(seqs) == [cut.id for cut in cuts]
    assert texts(seqs) == [" ".join(said.text for said in cut.supervisions) for cut in cuts]
    for seq, cut in zip(seqs, cuts, strict=True):
        expected = cut.load_features() if features else cut.load_audio().T
        np.testing.assert_allclose(seq.data["data"], expected, atol=2e-5, err_msg=cut.id)


def test_transforms_and_mixes_give_lhotses_audio(windows, tmp_path):
    if lhotse.utils.is_torchaudio_available():
        pytest.skip("with torchaudio, Lhotse resamples with another filter")
    cuts = []
    for cut, other in zip(windows, reversed(windows), strict=True):
        cuts += [cut, cut.perturb_speed(0.9), cut.perturb_speed(1.1).perturb_volume(2), cut.resample(22050)]
        cuts += [cut.resample(8000).perturb_speed(1.05), cut.perturb_speed(0.95).resample(8000)]
        cuts += [cut.pad(duration=9, direction=direction) for direction in ("left", "right", "both")]
        mixed = cut.mix(other, snr=7, offset_other_by=0.123)
        cuts += [cut.append(other), mixed, mixed.perturb_speed(1.1), mixed.pad(duration=9, direction="left")]
        cuts += [mixed.truncate(offset=0.1, duration=0.2), mixed.mix(other.perturb_volume(3), snr=-3)]
        cuts += [
            cut.append(other, snr=10),
            cut.mix(mixed, snr=3),
            cut.pad(duration=9, direction="left").mix(other, snr=9),
        ]
        cuts += [mixed.resample(8000), mixed.perturb_volume(0.5), *cut.perturb_speed(1.1).cut_into_windows(2, hop=1.33)]
    lhotse.CutSet(cuts).to_file(tmp_path / "cuts.jsonl.gz")
    assert_same(tmp_path / "cuts.jsonl.gz", cuts)


@pytest.mark.parametrize("kind", ["flac", "wav", "original", "mp3", "opus"])
def test_shar(windows, tmp_path, kind):
    (tmp_path / "shar").mkdir()
    cuts = lhotse.CutSet(windows) + lhotse.CutSet(windows).perturb_speed(0.9)
    cuts.to_shar(tmp_path / "shar", fields={"recording": kind}, shard_size=5)
    assert_same(tmp_path / "shar", list(lhotse.CutSet.from_shar(in_dir=tmp_path / "shar")))


@pytest.mark.parametrize(
    "writer", ["NumpyFiles", "NumpyHdf5", "LilcomFiles", "LilcomChunky", "LilcomHdf5", "ChunkedLilcomHdf5"]
)
def test_stored_features(windows, tmp_path, writer):
    is_lilcom = "Lilcom" in writer
    if is_lilcom:
        pytest.importorskip("lilcom", reason="needs lilcom, which is an extra")
    with getattr(lhotse, f"{writer}Writer")(tmp_path / "features") as storage:
        whole = [cut.compute_and_store_features(lhotse.Fbank(), storage) for cut in windows]
    cuts = whole + [cut.truncate(offset=cut.duration * 0.87) for cut in whole]
    padded = cuts + [cut.pad(duration=9) for cut in whole]
    for cut, other in itertools.pairwise(whole):
        mixed = cut.mix(other, snr=7, offset_other_by=0.123)
        padded += [mixed, cut.append(other), mixed.pad(duration=9), mixed.mix(cut, snr=-3)]
        padded += [cut.pad(duration=9, direction="left"), cut.pad(duration=9, direction="both")]
    lhotse.CutSet(padded).to_file(tmp_path / "cuts.json")
    assert_same(tmp_path / "cuts.json", padded, features=True)
    (tmp_path / "shar").mkdir()
    lhotse.CutSet(cuts).to_shar(tmp_path / "shar", fields={"features": "lilcom" if is_lilcom else "numpy"})
    assert_same(tmp_path / "shar", list(lhotse.CutSet.from_shar(in_dir=tmp_path / "shar")), features=True)


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """Every ninth training recording of the spoken digits, in each format."""
    folder = tmp_path_factory.mktemp("digits")
    rows = []
    with zipfile.ZipFile(recordings("fsdd") / "train.ogg.zip") as archive:
        index = next(name for name in archive.namelist() if name.endswith(".txt"))
        for number, entry in enumerate(ast.literal_eval(archive.read(index).decode())[::9]):
            audio, rate = soundfile.read(io.BytesIO(archive.read(f"{index[:-4]}/{entry['file']}")))
            soundfile.write(folder / f"{number:03}.flac", audio, rate)
            rows.append((folder / f"{number:03}.flac", len(audio) / rate, entry["text"]))
    sounds = lhotse.RecordingSet.from_recordings(lhotse.Recording.from_file(path) for path, _, _ in rows)
    said = [lhotse.SupervisionSegment(path.stem, path.stem, 0, seconds, text=text) for path, seconds, text in rows]
    sounds.to_file(folder / "recordings.jsonl.gz")
    lhotse.SupervisionSet(said).to_file(folder / "supervisions.jsonl.gz")
    cuts = lhotse.CutSet.from_manifests(sounds, lhotse.SupervisionSet(said)).to_eager()
    cuts.to_file(folder / "cuts.jsonl.gz")
    (folder / "shar").mkdir()
    cuts.to_shar(folder / "shar", fields={"recording": "flac"}, shard_size=100)
    lhotse.kaldi.export_to_kaldi(sounds, lhotse.SupervisionSet(said), folder / "kaldi")
    (folder / "kaldi" / "wav.scp").write_text("".join(f"{path.stem} {path}\n" for path, _, _ in rows))  # Not ffmpeg.
    with webdataset.ShardWriter(f"{folder}/shard-%03d.tar", maxcount=100, verbose=0) as shards:
        for path, _, text in rows:
            shards.write({"__key__": path.stem, "flac": path.read_bytes(), "json": {"text": text}})
    lines = [{"audio_filepath": path.name, "duration": round(seconds, 2), "text": text} for path, seconds, text in rows]
    write_lines(folder / "nemo.json", lines)
    write_lines(folder / "tarred.json", [line | {"shard_id": 0} for line in lines])
    write_tar(folder / "audio_0.tar", {path.name: path.read_bytes() for path, _, _ in rows})
    columns = {
        "audio": [{"bytes": path.read_bytes(), "path": path.name} for path, _, _ in rows],
        "sentence": [text for _, _, text in rows],
    }
    table = datasets.Dataset.from_dict(columns).cast_column("audio", datasets.Audio(decode=False))
    table.to_parquet(folder / "train.parquet", batch_size=100)
    (folder / "table.csv").write_text("".join(f"{path.name},{text}\n" for path, _, text in rows))
    (folder / "words.vocab").write_text(json.dumps({word: i for i, word in enumerate(sorted({r[2] for r in rows}))}))
    return folder


FORMATS = pytest.mark.parametrize(
    ("name", "path", "options"),
    [
        ("ParquetDataset", "train.parquet", {}),
        ("LhotseDataset", "cuts.jsonl.gz", {}),
        ("LhotseDataset", ["recordings.jsonl.gz", "supervisions.jsonl.gz"], {}),
        ("LhotseDataset", "shar", {}),
        ("WebDataset", "shard-*.tar", {}),
        ("KaldiDirDataset", "kaldi", {}),
        ("NemoManifestDataset", "nemo.json", {}),
        ("NemoManifestDataset", "tarred.json", {}),
        ("AudioFilesDataset", ".", {"transcripts": "table.csv"}),
    ],
)


@FORMATS
def test_all_formats_give_the_same_batches(digits, monkeypatch, name, path, options):
    def batches(dataset):
        with DataLoader(dataset | {"targets": BYTES}, batch_size=30_000) as loader:
            return [{key: batch.data[key].tolist() for key in ("data", "classes")} for batch in loader]

    monkeypatch.chdir(digits)
    assert batches(spec(name, path, **options)) == batches(spec("AudioFilesDataset", ".", transcripts="table.csv"))


@FORMATS
def test_the_spoken_digits_train(digits, monkeypatch, tmp_path, name, path, options):
    import torch

    from returnn_core_engine_torch import get_run_ctx

    def train_step(model, extern_data, **_):
        frames = extern_data["data"].raw_tensor.transpose(1, 2)
        words = extern_data["classes"].raw_tensor[:, 0].long()
        get_run_ctx().mark_as_loss(
            torch.nn.functional.cross_entropy(model(frames).amax(2), words, reduction="none"), "ce"
        )

    def get_model(**_):
        return torch.nn.Sequential(torch.nn.Conv1d(20, 64, 15, padding=7), torch.nn.ReLU(), torch.nn.Conv1d(64, 10, 1))

    monkeypatch.chdir(digits)
    audio = {
        "features": "db_mel_filterbank",
        "num_feature_filters": 20,
        "norm_mean": "per_seq",
        "norm_std_dev": "per_seq",
    }
    targets = {"vocab_file": "words.vocab", "unknown_label": None}
    config = {
        "backend": "torch",
        "train": spec(name, path, audio=audio, targets=targets, seq_ordering="random", **options),
        "extern_data": {"data": {"dim": 20}, "classes": {"dim": 10, "sparse": True}},
        "get_model": get_model,
        "train_step": train_step,
        "optimizer": {"class": "adam"},
        "learning_rate": 0.005,
        "batch_size": 10**6,
        "max_seqs": 16,
        "num_epochs": 4,
        "model": str(tmp_path / "model"),
    }
    assert returnn_core.run(config).scores[4]["train_loss_ce"] < 1.0  # Guessing gives 2.3.
