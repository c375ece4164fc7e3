"""The manual's code runs as it is written, and prints what the page says."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

from returnn_core import kit
from support import ROOT, Environment

NUMBER = r"\d[\d.,]*(?:e-\d+)?[*%]?"
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def blocks_of(page):
    return re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', (ROOT / page).read_text(), re.M | re.S)


def wording(line):
    return " ".join(re.sub(NUMBER, "N", line).split())


def follow(page, folder):
    """Saves the page's files and runs its `$` commands. Returns their outputs, in which only numbers may differ."""
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "PT_DEVICE": "cpu"}
    outputs = {}
    for language, file, text in blocks_of(page):
        if file:
            (folder / file).write_text(text)
        if language != "console":
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
            if command.startswith("git clone"):
                continue
            result = subprocess.run(f"{command} 2>&1", shell=True, cwd=folder, env=env, capture_output=True, text=True)
            assert result.returncode == 0, f"{command}\n{result.stdout}"
            printed = {wording(line) for line in result.stdout.splitlines()} | {"..."}
            assert [line for line in shown.splitlines() if wording(line) not in printed] == [], result.stdout
            assert "warning:" not in result.stdout
            outputs[command] = result.stdout
    return outputs


def whistle_digits(folder):
    """A stand-in for the spoken digits, in which each letter is a tone."""
    folder.mkdir(parents=True)
    random, letters = np.random.default_rng(0), sorted(set("".join(DIGITS)))
    for digit, word in enumerate(DIGITS):
        for take in range(2, 50):
            tones = []
            for letter in word:
                time = np.arange(random.integers(320, 480)) / 8000
                pitch = 250 * 1.2 ** letters.index(letter)
                tones.append(np.sin(2 * np.pi * pitch * time) * np.hanning(len(time)) / 2)
            name = f"{digit}_{'theo' if take == 49 else 'george'}_{take}.wav"  # The names that the page shows.
            soundfile.write(folder / name, random.normal(np.concatenate(tones), 0.01), 8000)


def test_the_readme_trains_as_shown(tmp_path):
    (output,) = follow("README.md", tmp_path).values()
    losses = [float(loss) for loss in re.findall(r"dev: ce ([\d.]+)", output)]
    assert losses[-1] < losses[0]


def test_the_tutorial_gets_from_recordings_to_an_error_rate(tmp_path):
    whistle_digits(tmp_path / "fsdd" / "recordings")
    outputs = follow("docs/tutorial.md", tmp_path)
    assert "'7_theo_49': 'seven'" in outputs["cat hypotheses.py"]
    assert float(outputs["returnn-core wer dev/texts.csv hypotheses.py"].split()[0]) < 25
    assert (tmp_path / "scores.png").read_bytes().startswith(b"\x89PNG")


def test_the_plugin_guide_works_as_written(tmp_path):
    environment = Environment(tmp_path / "env")
    environment.pip("install", ROOT / "core", ROOT / "plugins" / "training", ROOT / "plugins" / "engine_torch")
    # The environment borrows pip and pytest, which leaves it without their scripts.
    tools = f"""
        PATH="{environment.folder}/bin:$PATH"
        pip() {{ python -m pip "$@" --no-index --no-build-isolation; }}
        pytest() {{ python -m pytest "$@"; }}
    """
    blocks = blocks_of("docs/plugins.md")
    assert sum(language == "sh" for language, _, _ in blocks) >= 3
    for language, file, text in blocks:
        if language != "sh":
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).write_text(text)
            continue
        result = subprocess.run(["bash", "-ec", tools + text], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        for expected in re.findall(r"^# prints: (.*)", text, re.M):
            assert expected in result.stdout


def test_the_config_reference_has_every_key_that_a_plugin_declares():
    documented = set(re.findall(r"`(\w+)", (ROOT / "docs" / "config.md").read_text()))
    assert sorted(kit.get_registry().config_keys() - documented) == []


def test_every_dataset_class_is_on_some_page():
    words = set(re.findall(r"\w+", "".join(page.read_text() for page in ROOT.glob("docs/*.md"))))
    assert set(kit.get_registry().names("datasets")) - words == set()


def test_the_page_on_installing_has_every_plugin():
    documented = set(re.findall(r"^\| `(\w+)` \| ", (ROOT / "docs" / "install.md").read_text(), re.M))
    assert {folder.name for folder in ROOT.glob("plugins/*")} - documented == set()
