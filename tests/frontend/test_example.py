import numpy as np

from returnn_core._cli.main import main
from returnn_core_datasets_audio import OggZipWriter
from support import ROOT

CONFIG = str(ROOT / "examples" / "conformer_digits" / "conformer.config")
PITCHES = {"one": 400, "six": 2500}


def test_the_conformer_example_learns_to_tell_two_hummed_words_apart(tmp_path, monkeypatch, capsys):
    random, time = np.random.default_rng(0), np.arange(2400) / 8000
    for part, takes in (("train", 8), ("test", 3)):
        with OggZipWriter(tmp_path / f"{part}.ogg.zip") as archive:
            for number, word in enumerate([*PITCHES] * takes):
                hum = random.normal(0.5 * np.sin(2 * np.pi * PITCHES[word] * time), 0.02)
                archive.add(f"{part}/{number}", word, hum[: random.integers(1600, 2400)], 8000)
    (tmp_path / "chars.vocab").write_text(repr({letter: index for index, letter in enumerate("efghinorstuvwxz")}))
    monkeypatch.setenv("DIGITS_DATA", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert main(["run", CONFIG, "++max_seqs", "2", "++device", "cpu"]) == 0
    assert main(["run", CONFIG, "++task", "forward", "++device", "cpu"]) == 0
    assert "word errors: 0 of 6" in capsys.readouterr().out
