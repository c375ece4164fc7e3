"""Plugins that are not ours get installed with pip and used by name."""

import os
import shutil

import numpy as np
import pytest
import soundfile

from returnn_core import UserError, open_dataset
from returnn_core.testing import check_dataset
from support import ROOT, Environment, cli_error, run_cli

KALDI = ROOT / "examples" / "kaldi_plugin"
RAMP = np.arange(16000, dtype=np.float32) / 32768

TRAINING = """
import torch
from returnn_core_engine_torch import get_run_ctx
backend, batch_size, num_epochs, learning_rate, learning_rate_file = "torch", 9000, 2, 0.1, "scores"
train = {"class": "KaldiDataset", "path": %r, "targets": {"class": "Utf8ByteTargets"}, "seq_ordering": "laplace:2"}
extern_data = {"data": {"dim": 1}, "classes": {"dim": 256, "sparse": True}}
optimizer = {"class": "sgd"}
def get_model(**_):
    return torch.nn.Linear(1, 256)
def train_step(model, extern_data, **_):
    logits = model(extern_data["data"].raw_tensor.mean(1))
    loss = torch.nn.functional.cross_entropy(logits, extern_data["classes"].raw_tensor[:, 0].long())
    get_run_ctx().mark_as_loss(loss, "ce")
"""

RIVAL = """
from returnn_core import hookimpl
@hookimpl
def offer_datasets():
    return {"KaldiDirDataset": "returnn_core_kaldi.source:KaldiDataset"}
"""


@pytest.fixture
def kaldi_folder(tmp_path):
    (folder := tmp_path / "data").mkdir()
    soundfile.write(folder / "long take.wav", RAMP, 8000, subtype="FLOAT")
    (folder / "wav.scp").write_text(f"take {folder}/long take.wav\n")
    (folder / "segments").write_text("".join(f"u{i} take {i / 4} {i / 4 + 0.1 + i / 50}\n" for i in range(7)))
    (folder / "text").write_text("\ufeff" + "".join(f"u{i}\tword nº {i} \r\n\r\n" for i in range(7)), "utf-8")
    return folder


@pytest.fixture
def kaldi_spec(kaldi_folder, monkeypatch):
    monkeypatch.syspath_prepend(KALDI / "src")
    from returnn_core_kaldi.source import KaldiDataset

    return {"class": KaldiDataset, "path": str(kaldi_folder), "targets": {"class": "Utf8ByteTargets"}}


def test_a_new_plugin_installs_on_the_core_alone_and_passes_its_tests(tmp_path):
    assert "MyCorpusDataset" in run_cli("new-plugin", tmp_path / "My corpus").stdout
    environment = Environment(tmp_path / "env", without=["torch", "h5py", "soundfile", "hypothesis"])
    environment.pip("install", ROOT / "core", tmp_path / "My corpus")
    assert "3 passed" in environment.run("python", "-m", "pytest", tmp_path / "My corpus").stdout
    assert "my-corpus 0.1.0\n  datasets: MyCorpusDataset" in environment.run("returnn-core", "plugins").stdout


@pytest.mark.parametrize(
    ("name", "message"), [("json", "is taken"), ("h5py", "is taken"), ("123", "Latin letter"), ("used", "not an empty")]
)
def test_new_plugin_refuses(tmp_path, name, message):
    (tmp_path / "used" / "notes").mkdir(parents=True)
    assert message in cli_error("new-plugin", tmp_path / name)


def test_the_kaldi_plugin_installs_and_trains(tmp_path, kaldi_folder):
    environment = Environment(tmp_path / "env")
    plugins = [ROOT / "plugins" / name for name in ("datasets_audio", "engine_torch", "training")]
    environment.pip("install", ROOT / "core", *plugins, shutil.copytree(KALDI, tmp_path / "k"))
    (environment.folder / "config.py").write_text(TRAINING % str(kaldi_folder))
    environment.run("returnn-core", "run", "config.py")
    assert (environment.folder / "scores").read_text().count("train_loss_ce") == 2


def offer_as_kaldi_dir_dataset(folder, distribution):
    """Lays out an installed distribution that offers the example's class under the name of one of ours."""
    (folder / f"{distribution}.py").write_text(RIVAL)
    metadata = folder / f"{distribution}-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[returnn_core]\n{distribution} = {distribution}\n")


def test_an_outside_name_wins_over_ours_but_not_over_another_outside_one(tmp_path, kaldi_folder):
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(KALDI / "src")])}
    dataset = repr({"class": "KaldiDirDataset", "path": str(kaldi_folder), "sample_rate": 8000})
    assert "KaldiDirDataset has no option 'sample_rate'" in cli_error("dump-dataset", dataset, env=env)

    offer_as_kaldi_dir_dataset(tmp_path, "theirs")
    result = run_cli("dump-dataset", dataset, env=env)
    assert "u2" in result.stdout
    assert (result.stdout + result.stderr).count("'KaldiDirDataset' of theirs in place of returnn-core's own") == 1

    offer_as_kaldi_dir_dataset(tmp_path, "others")
    assert "'KaldiDirDataset' is offered by others and theirs" in cli_error("dump-dataset", dataset, env=env)


def test_kaldi_segments_are_cut_exactly(kaldi_spec):
    check_dataset(kaldi_spec | {"seq_ordering": "laplace:2"})
    seq = list(open_dataset(kaldi_spec).epoch(1))[2]
    assert (seq.tag, seq.data["raw"].item()) == ("u2", "word nº 2")
    assert np.array_equal(seq.data["data"][:, 0], RAMP[4000:5120])


def test_kaldi_without_segments_gives_whole_recordings(kaldi_spec, kaldi_folder):
    (kaldi_folder / "segments").unlink()
    (kaldi_folder / "text").write_text("take\n")
    (seq,) = open_dataset(kaldi_spec | {"seq_ordering": "sorted"}).epoch(1)
    assert (len(seq.data["data"]), len(seq.data["classes"])) == (16000, 0)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("wav.scp", "take sox in.wav -t wav - |", "line 1: .*Commands are not run"),
        ("wav.scp", "take gone.wav", "gone.wav: No such file"),
        ("segments", "u0 take 0 1\nu0 take 1 2", "line 2: 'u0' is already"),
        ("segments", "u0 take 0,5 1", "line 1: write the line as"),
        ("segments", "u0 other 0 1", "'other' is not in wav.scp"),
        ("segments", "u0 take 1 0.5", "runs from 1 to 0.5"),
        ("segments", "u0 take 1 3", "the audio lasts 2 s"),
        ("text", "u1 word", "text has no line for 'u0'"),
    ],
)
def test_kaldi_faults_are_named(kaldi_spec, kaldi_folder, name, content, message):
    for file, text in ({"segments": "u0 take 0 1", "text": "u0 word"} | {name: content}).items():
        (kaldi_folder / file).write_text(text)
    with pytest.raises(UserError, match=message):
        list(open_dataset(kaldi_spec).epoch(1))
