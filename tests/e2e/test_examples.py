import os
import re
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from engine_torch.helpers import same_weights, weights
from returnn_core_datasets_audio import OggZipWriter
from returnn_core_datasets_text import read_texts
from support import ROOT, recordings, run_cli

DIGITS = ROOT / "examples" / "spoken_digits"


def run_script(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_an_unchanged_returnn_config_learns_real_speech(tmp_path):
    config = recordings("fsdd") / "ctc.config"
    run_cli("run", config, cwd=tmp_path)
    output = run_cli("run", config, "++task", "forward", cwd=tmp_path).stdout
    assert int(re.search(r"word errors: (\d+) of 300", output)[1]) <= 33


@pytest.mark.skipif("RETURNN_PYTHON" not in os.environ, reason="needs $RETURNN_PYTHON, a Python that has RETURNN")
def test_real_speech_trains_to_the_very_weights_of_returnn(tmp_path):
    # One last bit of one feature moves the word errors above by six, so their limit holds through this equality.
    arguments = [recordings("fsdd") / "ctc.config", "++num_epochs", "2"]
    (theirs := tmp_path / "returnn").mkdir()
    subprocess.run([os.environ["RETURNN_PYTHON"], "-m", "returnn", *arguments], cwd=theirs, check=True, timeout=500)
    run_cli("run", *arguments, cwd=tmp_path)
    assert same_weights(weights(tmp_path / "models/epoch.002.pt"), weights(theirs / "models/epoch.002.pt"))


def test_the_demo_learns_its_corpus(tmp_path):
    result = run_script(ROOT / "examples" / "demo" / "demo.py", tmp_path / "demo")
    assert result.returncode == 0, result.stderr
    assert "heard:" in result.stdout
    assert float(re.search(r"word error rate: ([\d.]+)%", result.stdout)[1]) < 15


def test_the_digits_example_builds_archives_that_its_config_trains_on(tmp_path):
    (folder := tmp_path / "recordings").mkdir()
    for name in ("0_ann_0", "7_ann_4", "7_ann_5", "9_bo_12", "3_bo_40"):
        soundfile.write(folder / f"{name}.wav", np.random.default_rng(0).uniform(-0.5, 0.5, 4000), 8000)
    built = run_script(DIGITS / "build_archives.py", folder, tmp_path)
    assert "train.ogg.zip: 3 recordings" in built.stdout and "test.ogg.zip: 2 recordings" in built.stdout
    run_cli("run", DIGITS / "ctc.config", "++num_epochs", "1", cwd=tmp_path, env={"DIGITS_DATA": str(tmp_path)})
    assert "dev_loss_ctc" in (tmp_path / "learning_rates").read_text()

    (folder / "notes.wav").touch()
    assert "notes.wav is not named" in run_script(DIGITS / "build_archives.py", folder, tmp_path / "other").stderr


def test_whisper_is_fine_tuned_and_loads_in_transformers(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers", reason="needs transformers, and downloads openai/whisper-tiny")
    monkeypatch.chdir(tmp_path)
    for part, size in (("train", 8), ("test", 1)):
        with OggZipWriter(f"{part}.ogg.zip") as archive:
            for number in range(size):
                archive.add(f"hiss-{number}", "seven", np.random.default_rng(number).uniform(-0.5, 0.5, 4000), 8000)
    for script, *arguments in (["finetune.py", "tuned"], ["transcribe.py", "tuned", "test.ogg.zip", "after.py"]):
        result = run_script(ROOT / "examples" / "whisper_digits" / script, *arguments)
        assert result.returncode == 0, result.stderr
    assert list(read_texts("after.py")) == ["hiss-0"]

    load = transformers.WhisperForConditionalGeneration.from_pretrained
    before, after = load("openai/whisper-tiny").model, load("tuned").model
    assert after.decoder.embed_tokens.weight.equal(before.decoder.embed_tokens.weight)
    assert not after.encoder.conv1.weight.equal(before.encoder.conv1.weight)
