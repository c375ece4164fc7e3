"""What users stored with a release opens whole. `write_stored.py` wrote these files with that release."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from engine_torch.ranks import run_ranks
from released.write_stored import RUNS, dropout_draws, outcome, samples, sequences
from returnn_core import open_dataset
from returnn_core._cli.main import main

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(HERE.glob("stored/*")), ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    shutil.copytree(request.param / "data", tmp_path, dirs_exist_ok=True)
    shutil.copy(HERE / "config.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    return request.param


def assert_ends_as_released(folder, stored, kind):
    unbroken = json.loads((stored / "unbroken.json").read_text())
    if dropout_draws() != unbroken["dropout_draws"]:
        pytest.skip("it has resumed, but this build of torch draws other dropout masks than the release had")
    assert outcome(folder) == pytest.approx(unbroken[kind], abs=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_stopped_training_ends_as_the_release_ended_it(stored, name, tmp_path, monkeypatch, capsys):
    kind, stop = RUNS[name]
    shutil.copytree(stored / name, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("KIND", kind)
    if kind == "two_ranks":
        output = run_ranks(2, KIND=kind)
    else:
        assert main(["run", "config.py"]) == 0
        output = capsys.readouterr().out
    assert "warning" not in output
    assert re.search(r"epoch\.002\.step\d+\.partial" if stop.startswith("step") else r"epoch\.00[12]", output)
    assert_ends_as_released(tmp_path, stored, kind)


def test_a_lost_score_file_comes_back_from_the_manifest(stored, tmp_path, monkeypatch):
    shutil.copytree(stored / "epoch" / "models", tmp_path / "models")
    monkeypatch.setenv("KIND", "plain")
    assert main(["run", "config.py"]) == 0
    assert_ends_as_released(tmp_path, stored, "plain")


def test_the_manifest_finds_damage(stored, tmp_path):
    shutil.copytree(stored / "epoch" / "models", tmp_path / "models")
    assert main(["checkpoint", "verify", "models/epoch.001.opt.pt"]) == 0
    shutil.copy(stored / "within_evaluation" / "models" / "epoch.002.opt.pt", "models/epoch.001.opt.pt")
    assert main(["checkpoint", "verify", "models/epoch.001.opt.pt"]) == 1


def test_the_score_file_is_read(stored, capsys):
    file = stored / "epoch" / "learning_rates"
    assert main(["scores", str(file), "--json"]) == 0
    assert re.search(r"'dev_loss_ce': ([\d.]+)", file.read_text())[1] in capsys.readouterr().out


def test_the_hdf_file_is_read(stored):
    with open_dataset({"class": "HDFDataset", "files": ["part1.hdf"]}) as dataset:
        read = [(seq.tag, seq.data["data"].tolist(), seq.data["classes"].tolist()) for seq in dataset.epoch(1)]
    assert read == [(tag, data.tolist(), classes.tolist()) for tag, data, classes in sequences(1)]


def test_the_archive_is_read(stored):
    audio = {"features": "raw", "peak_normalization": False}
    with open_dataset({"class": "OggZipDataset", "path": "speech.ogg.zip", "audio": audio, "targets": None}) as dataset:
        (seq,) = dataset.epoch(1)
    assert (seq.tag, seq.data["raw"].item()) == ("take 1", "grüß dich")
    assert np.abs(seq.data["data"][:, 0] - samples()).max() < 0.1  # Vorbis is lossy.


def test_the_root_runs_and_is_renewed(stored, tmp_path):
    root = shutil.copytree(stored / "root", tmp_path / "root")
    Path("hello.py").write_text("from returnn.tensor import Dim\ntask = 'nop'\nprint(Dim(7).dimension)")
    assert subprocess.check_output([sys.executable, root / "rnn.py", "hello.py"]) == b"7\n"
    code = "from returnn.tensor import Dim; print(Dim(7).dimension)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root) == b"7\n"
    assert main(["make-root", str(root)]) == 0
