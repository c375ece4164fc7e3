"""Task12AXDataset: generated sequences for a test of working memory."""

from collections.abc import Iterator

import numpy as np

from returnn_core import Seq, Stream
from returnn_core.kit import DatasetOptions
from returnn_core_datasets_toy.generated import GeneratedDataset

_SYMBOLS = "123ABCXYZ"


class Task12AXDataset(GeneratedDataset):
    """The 1-2-AX task: mark each AX that follows a 1, and each BY that follows a 2."""

    def __init__(self, options: DatasetOptions, num_seqs: float | None = None, window: int = 1) -> None:
        streams = {"data": Stream("float32", (len(_SYMBOLS),)), "classes": Stream("int32", sparse=True, dim=2)}
        super().__init__(options, streams, num_seqs, window)

    def generate(self, index: int, random: np.random.RandomState) -> Seq:
        text = _draw_text(random)
        one_hot = np.eye(len(_SYMBOLS), dtype=np.float32)[[_SYMBOLS.index(symbol) for symbol in text]]
        return Seq(f"seq-{index}", {"data": one_hot, "classes": np.fromiter(_answers(text), np.int32)})


def _draw_text(generator: np.random.RandomState) -> str:
    def pick(*choices: str) -> str:
        return choices[generator.randint(len(choices))]

    length = generator.randint(10, 100)
    text = pick("", "1", "2")
    while len(text) < length:
        if generator.random_sample() < 0.5:
            text += pick("1", "2")
        if generator.random_sample() < 0.9:
            text += pick("AX", "BY")
        while generator.random_sample() < 0.5:
            text += pick(*_SYMBOLS)
    return text[:length]


def _answers(text: str) -> Iterator[bool]:
    """Whether each symbol completes AX after a 1, or BY after a 2."""
    digit = letter = ""
    for symbol in text:
        yield digit + letter + symbol in ("1AX", "2BY")
        if symbol in "12":
            digit = symbol
        elif symbol in "ABXY":
            letter = symbol
