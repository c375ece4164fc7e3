import json

import numpy as np
import pytest

import pretend_cuda
from returnn_core._cli.main import main
from returnn_core_datasets_audio import OggZipWriter
from support import ROOT

CONFIG = str(ROOT / "examples" / "conformer_digits" / "conformer.config")
PITCHES = {"one": 400, "six": 2500}

COUNT_WAITS = """
import json, sys
from pathlib import Path
from pretend_cuda.tensors import waits
from returnn_core._cli.main import main

Path("counting.config").write_text('''#!rnn.py
from pretend_cuda.tensors import waits
import __main__

def train_step(step=train_step, **kwargs):
    if rf.get_run_ctx().train_flag:
        __main__.by_step.append([f"{kind} at {place}" for kind, place in waits.elements()])
    waits.clear()
    step(**kwargs)

def get_model(**kwargs):
    model = Recogniser()
    __main__.built_on.update(parameter.device for parameter in model.parameters())
    return model
''')
by_step, built_on = [], set()
options = ["++device", "cuda", "++max_seqs", "4", "++num_epochs", "1"]
precision = ["++torch_amp", "bfloat16", "++grad_scaler", "None"]  # torch's scaler would wait once more.
assert not main(["run", sys.argv[1], "counting.config", *options, *precision])
assert not main(["run", sys.argv[1], *options, "++task", "forward"])
print(json.dumps([by_step, list(built_on)]))
"""


@pytest.fixture
def hums(tmp_path, monkeypatch):
    random, time = np.random.default_rng(0), np.arange(2400) / 8000
    for part, takes in (("train", 8), ("test", 3)):
        with OggZipWriter(tmp_path / f"{part}.ogg.zip") as archive:
            for number, word in enumerate([*PITCHES] * takes):
                hum = random.normal(0.5 * np.sin(2 * np.pi * PITCHES[word] * time), 0.02)
                archive.add(f"{part}/{number}", word, hum[: random.integers(1600, 2400)], 8000)
    (tmp_path / "chars.vocab").write_text(repr({letter: index for index, letter in enumerate("efghinorstuvwxz")}))
    monkeypatch.setenv("DIGITS_DATA", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def test_the_conformer_example_learns_to_tell_two_hummed_words_apart(hums, capsys):
    assert main(["run", CONFIG, "++max_seqs", "2", "++device", "cpu"]) == 0
    assert main(["run", CONFIG, "++task", "forward", "++device", "cpu"]) == 0
    assert "word errors: 0 of 6" in capsys.readouterr().out


def test_on_a_gpu_it_is_built_on_the_cpu_and_the_host_waits_at_most_twice_in_a_step(hums):
    output = pretend_cuda.run_python("-c", COUNT_WAITS, CONFIG)
    (_, *steps), built_on = json.loads(output.splitlines()[-1])  # Before the first step, the model moves.
    assert "word errors:" in output and built_on == ["cpu"]
    assert len(steps) == 3 and all(1 <= len(waits) <= 2 for waits in steps), steps
