"""RETURNN's rules for a vocabulary that is made from a list of labels."""

from collections.abc import Sequence
from typing import Any

from returnn_core import Vocabulary
from returnn_core.kit import CharacterTargets, Utf8ByteTargets

_BYTES = [chr(byte) for byte in range(256)]


def from_labels(cls: type[Vocabulary], /, labels: Sequence[str], **options: Any) -> Vocabulary:
    """Bytes and single characters are joined without spaces. A label that comes twice is encoded as the later id."""
    options.setdefault("unknown_label", None)
    labels = list(labels)
    if cls is Vocabulary and labels == _BYTES:
        return Utf8ByteTargets(**options)
    if cls is Vocabulary and all(isinstance(label, str) and len(label) == 1 for label in labels):
        cls = CharacterTargets

    ids = {label: index for index, label in enumerate(labels)}
    distinct = [label if ids[label] == index else f"\0{index}" for index, label in enumerate(labels)]
    vocabulary = cls(labels=distinct, **options)
    vocabulary.labels, vocabulary.vocab = labels, ids
    return vocabulary
