"""Generates a little synthetic speech, trains ctc.config on it, and decodes sentences that it has not heard."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from returnn_core_datasets_audio import OggZipWriter

RATE = 8000
WORDS = ["a", "lemon", "linen", "mail", "man", "melon", "menu", "mile", "name", "nine", "no", "oil", "on", "one"]
# Each letter is a hum with two resonances, in Hz.
FORMANTS = {
    "a": (800, 1250),
    "e": (480, 1950),
    "i": (280, 2500),
    "l": (400, 1350),
    "m": (250, 1050),
    "n": (270, 1700),
    "o": (520, 880),
    "u": (320, 700),
}


def speak(text: str, random: np.random.Generator) -> NDArray[np.float64]:
    """The text in a random voice, at a wavering pace, with noise."""
    pitch, voice = random.uniform(90, 200), random.uniform(0.93, 1.07)
    harmonics = np.arange(pitch, RATE / 2, pitch)
    sounds = []
    for letter in f" {text} ":
        time = np.arange(int(random.uniform(0.07, 0.13) * RATE)) / RATE
        gains = np.zeros_like(harmonics)
        for formant in FORMANTS.get(letter, ()):
            gains += np.exp(-(((harmonics - voice * formant) / 130) ** 2))
        sounds.append(gains @ np.sin(2 * np.pi * np.outer(harmonics, time)) * np.hanning(len(time)) ** 0.5)
    samples = np.concatenate(sounds)
    peak = float(np.abs(samples).max())
    return random.normal(0.8 * samples / peak, 0.04, len(samples))


def write_corpus(folder: Path) -> None:
    for part, size in (("train", 600), ("test", 60)):
        path = folder / f"{part}.ogg.zip"
        if path.exists():
            continue
        random = np.random.default_rng(size)
        with OggZipWriter(path) as archive:
            for number in range(size):
                text = " ".join(random.choice(WORDS, size=random.integers(2, 5)))
                archive.add(f"{part}/{number:03}", text, speak(text, random), RATE)
    (folder / "chars.vocab").write_text(repr({char: index for index, char in enumerate([" ", *FORMANTS])}))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the corpus and the checkpoints; a second run carries on there")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "chars.vocab").exists():
        print(f"Writing a synthetic corpus to {folder}", flush=True)
        write_corpus(folder)
    shutil.copy(Path(__file__).with_name("ctc.config"), folder)
    for arguments in (["run", "ctc.config"], ["run", "ctc.config", "++task", "forward"]):
        print("\n$ returnn-core", *arguments, flush=True)
        if status := subprocess.call([sys.executable, "-m", "returnn_core", *arguments], cwd=folder):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
