"""HDFDataset and the HDF writers."""

from typing import TYPE_CHECKING

from returnn_core.kit import lazy_exports

if TYPE_CHECKING:
    from returnn_core_datasets_hdf.dataset import HDFDataset
    from returnn_core_datasets_hdf.dataset_writer import HDFDatasetWriter
    from returnn_core_datasets_hdf.forward_writer import HDFOutputWriter
    from returnn_core_datasets_hdf.simple_writer import SimpleHDFWriter

__all__ = ["HDFDataset", "HDFDatasetWriter", "HDFOutputWriter", "SimpleHDFWriter"]

__getattr__ = lazy_exports(
    __name__,
    {
        "HDFDataset": "dataset",
        "HDFDatasetWriter": "dataset_writer",
        "HDFOutputWriter": "forward_writer",
        "SimpleHDFWriter": "simple_writer",
    },
)
