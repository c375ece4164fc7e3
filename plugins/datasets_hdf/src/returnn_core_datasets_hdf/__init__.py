"""HDFDataset and the HDF writers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from returnn_core_datasets_hdf.dataset import HDFDataset

__all__ = ["HDFDataset"]

_MODULES = {"HDFDataset": "dataset"}


def __getattr__(name: str) -> Any:
    """Imports h5py on first use, so that listing the plugins stays quick."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
