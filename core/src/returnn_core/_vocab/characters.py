"""Vocabularies of characters and of bytes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from returnn_core._errors import UserError
from returnn_core._files.text import FilePath
from returnn_core._vocab.vocabulary import Vocabulary


class CharacterTargets(Vocabulary):
    """Looks up every code point, white space included."""

    separator = ""

    def __init__(
        self,
        vocab_file: FilePath | None = None,
        seq_postfix: Sequence[int] | None = None,
        unknown_label: str | int | None = "@",
        labels: Sequence[str] | Callable[[], Sequence[str]] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(vocab_file, seq_postfix=seq_postfix, unknown_label=unknown_label, labels=labels, **options)

    def split(self, text: str, random_state: np.random.RandomState) -> Iterable[str]:
        return text


class Utf8ByteTargets(Vocabulary):
    """The UTF-8 bytes of the text. Needs no file."""

    def __init__(self, seq_postfix: Sequence[int] | None = None, **options: Any) -> None:
        if any(options.pop(name, None) is not None for name in ("vocab_file", "labels")):
            raise UserError("Utf8ByteTargets has the 256 bytes as its labels. Remove vocab_file and labels.")
        options.setdefault("unknown_label", None)
        super().__init__(labels=[chr(byte) for byte in range(256)], seq_postfix=seq_postfix, **options)

    def split(self, text: str, random_state: np.random.RandomState) -> Iterable[str]:
        return map(chr, text.encode())

    def encode(self, text: str, random_state: np.random.RandomState | None = None) -> list[int]:
        return [*text.encode(), *self.seq_postfix]

    def get_seq_labels(self, seq: Iterable[int]) -> str:
        return bytes(map(int, seq)).decode(errors="replace")
