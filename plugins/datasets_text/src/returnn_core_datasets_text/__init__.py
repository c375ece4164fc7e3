"""Text datasets and subword vocabularies."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from returnn_core_datasets_text.bpe import BytePairEncoding
    from returnn_core_datasets_text.sampling_bpe import SamplingBytePairEncoding
    from returnn_core_datasets_text.sentence_pieces import SentencePieces

__all__ = ["BytePairEncoding", "SamplingBytePairEncoding", "SentencePieces"]

_MODULES = {"BytePairEncoding": "bpe", "SamplingBytePairEncoding": "sampling_bpe", "SentencePieces": "sentence_pieces"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
