"""Generates a lexicon FST of made-up words with costs."""

import string
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import job
from returnn_core_fst.command import main as make_lexicon


def main(folder: str, seqs: int, **_: Any) -> None:
    root = Path(folder)
    random = np.random.default_rng(0)
    syllables = [consonant + vowel for consonant in "bdfghklmnprstvw" for vowel in "aeiou"]
    costs: dict[str, float] = {}
    while len(costs) < seqs:
        word = "".join(syllables[index] for index in random.integers(len(syllables), size=random.integers(1, 7)))
        costs[word] = round(random.uniform(2, 15), 2)
    (root / "words.txt").write_text("".join(f"{word} {cost}\n" for word, cost in costs.items()))
    (root / "chars.vocab").write_text(repr({label: index for index, label in enumerate(string.ascii_lowercase + " ")}))
    make_lexicon([f"{root}/words.txt", f"{root}/chars.vocab", "--costs", "--output", f"{root}/lexicon.fst"])
    job.report()


if __name__ == "__main__":
    main(**job.parameters())
