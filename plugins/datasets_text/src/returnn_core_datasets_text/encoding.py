"""What the text datasets share in using a vocabulary."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core import EpochContext, UserError, Vocabulary
from returnn_core.kit import error_context


def open_vocabulary(spec: Vocabulary | Mapping[str, Any], option: str) -> Vocabulary:
    if isinstance(spec, Vocabulary):
        return spec
    if not isinstance(spec, Mapping):
        raise UserError(f"{option} is {spec!r:.80}. Use a dict such as {{'vocab_file': ...}}, or a Vocabulary.")
    with error_context(option):
        return Vocabulary.create_vocab(**spec)


def random_states(
    vocabulary: Vocabulary, tags: Sequence[str], epoch: EpochContext
) -> Sequence[np.random.RandomState | None]:
    """A generator for each sequence, where the vocabulary needs one."""
    if vocabulary.is_random:
        return epoch.random_states(tags, "labels")
    return [None] * len(tags)
