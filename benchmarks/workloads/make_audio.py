"""Generates an OggZip archive of speech-like sound, with a BPE vocabulary and alignments for it."""

import io
import string
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks.workloads import job
from benchmarks.workloads.make_hdf import NUM_CLASSES, tags_of

RATE = 16_000
_DISTINCT_CLIPS = 100  # Encoding is slow, and no reader keeps what it has decoded.
_NUM_WORDS = 5000
_WORDS_PER_SECOND = 2.7


def clip(random: np.random.Generator, seconds: float) -> bytes:
    """Syllables of a wandering voice, with hiss and background noise: about the bit rate of speech."""
    time = np.arange(int(seconds * RATE)) / RATE

    def wander(per_second: float) -> Any:
        knots = np.arange(0, seconds + 1, 1 / per_second)
        return np.interp(time, knots, random.random(len(knots)))

    phase = 2 * np.pi * np.cumsum(90 + 150 * wander(3)) / RATE
    voice = sum(wander(10) * np.sin(harmonic * phase) / harmonic for harmonic in range(1, 16))
    samples = 0.2 * voice * wander(5) ** 2 + random.normal(size=len(time)) * (0.002 + 0.05 * wander(8) ** 6)
    encoded = io.BytesIO()
    with soundfile.SoundFile(encoded, "w", RATE, 1, "VORBIS", format="OGG") as file:
        for first in range(0, len(samples), RATE):  # A long write overflows the encoder's stack.
            file.write(samples[first : first + RATE])
    return encoded.getvalue()


def write_vocabulary(folder: Path, random: np.random.Generator) -> list[str]:
    """Merges of two and three letters. Returns words made of those pieces."""
    letters = list(string.ascii_lowercase)
    pairs = [(consonant, vowel) for consonant in "bdfghklmnprstvw" for vowel in "aeiou"]
    merges = pairs + [("".join(pair), last) for pair in pairs for last in "lmnrst"]
    pieces = ["".join(merge) for merge in merges]
    labels = ["</s>", "UNK", *(piece + mark for piece in letters + pieces for mark in ("", "@@"))]
    codes = [f"{left} {right}{end}\n" for left, right in merges for end in ("", "</w>")]
    (folder / "bpe.codes").write_text("".join(["#version: 0.2\n", *codes]))
    (folder / "bpe.vocab").write_text(repr({label: index for index, label in enumerate(labels)}))
    return ["".join(random.choice(pieces, random.integers(1, 4))) for _ in range(_NUM_WORDS)]


def write_alignments(path: Path, entries: list[dict[str, Any]], random: np.random.Generator) -> None:
    from returnn.datasets.hdf import SimpleHDFWriter

    writer = SimpleHDFWriter(str(path), dim=NUM_CLASSES, ndim=1)
    for entry in entries:
        frames = int(entry["duration"] * 100)
        writer.insert_batch(
            random.integers(NUM_CLASSES, size=(1, frames), dtype=np.int32), [frames], [entry["seq_name"]]
        )
    writer.close()


def main(folder: str, seqs: int, index_only: bool = False, **_: Any) -> None:
    """With `index_only`, all members are one very short clip."""
    job.provide_returnn_names()
    root, random = Path(folder), np.random.default_rng(0)
    words = write_vocabulary(root, random)
    durations = random.uniform(6, 14, min(seqs, _DISTINCT_CLIPS)).round(2).tolist()
    clips = [clip(random, 0.01)] if index_only else [clip(random, seconds) for seconds in durations]
    entries = []
    with zipfile.ZipFile(root / "audio.zip", "w") as archive:
        for number, tag in enumerate(tags_of(np.arange(seqs))):
            duration = durations[number % len(durations)]
            ranks = (_NUM_WORDS ** random.random(int(duration * _WORDS_PER_SECOND))).astype(int)  # Zipf's law.
            text = " ".join(words[rank - 1] for rank in ranks.tolist())
            entries.append(
                {"text": text, "speaker_name": None, "file": f"{tag}.ogg", "seq_name": tag, "duration": duration}
            )
            archive.writestr(f"audio/{tag}.ogg", clips[number % len(clips)])
        archive.writestr("audio.txt", "".join(["[\n", *(f"{entry!r},\n" for entry in entries), "]\n"]))
    if not index_only:
        write_alignments(root / "alignments.hdf", entries, random)
        with zipfile.ZipFile(root / "audio.zip") as archive:
            archive.extractall(root / "unpacked")  # For Lhotse.
    job.report()


if __name__ == "__main__":
    main(**job.parameters())
