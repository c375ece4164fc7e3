"""HDFDataset and the HDF writers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from returnn_core_datasets_hdf.dataset import HDFDataset
    from returnn_core_datasets_hdf.dataset_writer import HDFDatasetWriter
    from returnn_core_datasets_hdf.simple_writer import SimpleHDFWriter

__all__ = ["HDFDataset", "HDFDatasetWriter", "SimpleHDFWriter"]

_MODULES = {"HDFDataset": "dataset", "HDFDatasetWriter": "dataset_writer", "SimpleHDFWriter": "simple_writer"}


def __getattr__(name: str) -> Any:
    """Imports h5py on first use, so that listing the plugins stays quick."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
