"""Vocabularies of characters and of bytes."""

from collections.abc import Iterable, Sequence

import numpy as np

from returnn_core._vocab.vocabulary import Vocabulary


class CharacterTargets(Vocabulary):
    """Looks up every code point, white space included."""

    default_unknown_label = "@"
    separator = ""

    def split(self, text: str, random_state: np.random.RandomState) -> Iterable[str]:
        return text


class Utf8ByteTargets(Vocabulary):
    """The UTF-8 bytes of the text. Needs no file."""

    def __init__(
        self,
        seq_postfix: Sequence[int] | None = None,
        *,
        bos_label: str | int | None = None,
        eos_label: str | int | None = None,
        pad_label: str | int | None = None,
    ) -> None:
        super().__init__(
            labels=[chr(byte) for byte in range(256)],
            unknown_label=None,
            seq_postfix=seq_postfix,
            bos_label=bos_label,
            eos_label=eos_label,
            pad_label=pad_label,
        )

    def encode(self, text: str, random_state: np.random.RandomState | None = None) -> list[int]:
        return [*text.encode(), *self.seq_postfix]

    def get_seq_labels(self, seq: Iterable[int]) -> str:
        return bytes(map(int, seq)).decode(errors="replace")
