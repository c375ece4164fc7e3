"""Text datasets and subword vocabularies."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from returnn_core_datasets_text.bpe import BytePairEncoding

__all__ = ["BytePairEncoding"]

_MODULES = {"BytePairEncoding": "bpe"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
