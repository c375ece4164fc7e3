"""A bundle of RASR caches with features or alignments, and the allophone and state-tying files for the latter."""

import itertools
import struct
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import job
from returnn_core_datasets_rasr import ArchiveWriter

DIM = 40
STATES = 3
PHONEMES = [f"p{number}" for number in range(20)]
ALLOPHONES = ["si{#+#}@i@f", *(f"{c}{{{left}+{right}}}" for c, left, right in itertools.product(PHONEMES, repeat=3))]


def _string(text: str) -> bytes:
    return struct.pack("<I", len(text)) + text.encode()


def _var(value: int) -> bytes:
    if value < 128:
        return bytes([value])
    return bytes([value & 127 | 128]) + _var(value >> 7)


def alignment(states: list[tuple[int, int]], durations: list[int]) -> bytes:
    """One entry with the names of its emissions, which are the slower kind to read."""
    emissions = [allophone | state << 26 for allophone, state in states]
    parts = [_string("flow-alignment"), struct.pack("<I8sI", 1, b"AALPHRLE", sum(durations))]
    parts += [struct.pack("<bI", -length, emission) for length, emission in zip(durations, emissions, strict=True)]
    names = {emission: f"{ALLOPHONES[a]}.{state}" for emission, (a, state) in zip(emissions, states, strict=True)}
    parts.append(_var(len(names)))
    parts += [_var(emission) + _string(names[emission]) for emission in sorted(names)]
    return b"".join([*parts, struct.pack("<dd", 0, sum(durations) / 100)])


def write_part(folder: str, kind: str, part: int, numbers: Any) -> None:
    random = np.random.default_rng(part)
    with ArchiveWriter(f"{folder}/{kind}.{part}") as writer:
        for number in numbers:
            name = f"corpus/recording-{part}/{number}"
            allophones = random.integers(len(ALLOPHONES), size=random.integers(20, 100)).tolist()
            states = list(itertools.product(allophones, range(STATES)))
            durations = random.integers(1, 6, len(states)).tolist()
            if kind == "align":
                writer.add(name, alignment(states, durations))
                continue
            starts = np.arange(sum(durations)) / 100
            frames = random.standard_normal((len(starts), DIM), np.float32)
            writer.add_features(name, frames, np.stack([starts, starts + 0.025], axis=1))


def main(folder: str, kind: str, seqs: int, files: int, **_: Any) -> None:
    for part, numbers in enumerate(np.array_split(np.arange(seqs), files)):
        write_part(folder, kind, part, numbers)
    Path(folder, f"{kind}.bundle").write_text("".join(f"{kind}.{part}\n" for part in range(files)))
    Path(folder, "allophones").write_text("".join(f"{name}\n" for name in ALLOPHONES))
    states = itertools.product(ALLOPHONES, range(STATES))
    Path(folder, "tying").write_text("".join(f"{name}.{s} {n % 9001}\n" for n, (name, s) in enumerate(states)))
    job.report()


if __name__ == "__main__":
    main(**job.parameters())
