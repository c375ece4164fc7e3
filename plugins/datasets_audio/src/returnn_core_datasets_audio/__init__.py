"""OggZipDataset, audio features and a writer of archives."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from returnn_core_datasets_audio.dataset import OggZipDataset
    from returnn_core_datasets_audio.features import AudioFeatures
    from returnn_core_datasets_audio.writer import OggZipWriter

__all__ = ["AudioFeatures", "OggZipDataset", "OggZipWriter"]

_MODULES = {"AudioFeatures": "features", "OggZipDataset": "dataset", "OggZipWriter": "writer"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
