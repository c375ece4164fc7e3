"""Generates lines of 5 to 40 made-up words with Zipf's frequencies, and a SentencePiece model for them."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import job

NUM_PIECES = 1000
_NUM_WORDS = 20_000
_TRAINING_LINES = 5000


def main(folder: str, seqs: int, **_: Any) -> None:
    import sentencepiece

    random = np.random.default_rng(0)
    letters = list("etaoinshrdlcumwfgypbvk")
    words = np.array(["".join(random.choice(letters, random.integers(2, 9))) for _ in range(_NUM_WORDS)], object)
    weights = 1 / np.arange(1, _NUM_WORDS + 1)
    lengths = random.integers(5, 41, max(seqs, _TRAINING_LINES))
    drawn = random.choice(words, lengths.sum(), p=weights / weights.sum())
    lines = [" ".join(line) for line in np.split(drawn, np.cumsum(lengths)[:-1])]
    Path(folder, "corpus.txt").write_text("\n".join(lines[:seqs]) + "\n")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines[:_TRAINING_LINES]), model_prefix=f"{folder}/spm", vocab_size=NUM_PIECES
    )
    job.report()


if __name__ == "__main__":
    main(**job.parameters())
