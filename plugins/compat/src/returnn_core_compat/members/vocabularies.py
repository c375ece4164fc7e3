"""RETURNN's rules for a vocabulary that is made from a list of labels."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from returnn_core import Vocabulary
from returnn_core.kit import CharacterTargets, Utf8ByteTargets

_BYTES = [chr(byte) for byte in range(256)]


class _CharactersWithoutSpace(CharacterTargets):
    """RETURNN fails on a space that has no label. Here it separates labels, as it does without the alias."""

    def split(self, text: str, random_state: np.random.RandomState) -> Iterable[str]:
        return [character for character in text if character in self.vocab or not character.isspace()]


def from_labels(cls: type[Vocabulary], /, labels: Sequence[str], **options: Any) -> Vocabulary:
    """Bytes and single characters are joined without spaces. A label that comes twice is encoded as the later id."""
    options.setdefault("unknown_label", None)
    labels = list(labels)
    if cls is Vocabulary and labels == _BYTES:
        return Utf8ByteTargets(**options)
    if cls is Vocabulary and all(isinstance(label, str) and len(label) == 1 for label in labels):
        cls = CharacterTargets
        if " " not in labels and options["unknown_label"] is None:
            cls = _CharactersWithoutSpace

    ids = {label: index for index, label in enumerate(labels)}
    distinct = [label if ids[label] == index else f"\0{index}" for index, label in enumerate(labels)]
    vocabulary = cls(labels=distinct, **options)
    vocabulary.labels, vocabulary.vocab = labels, ids
    return vocabulary
