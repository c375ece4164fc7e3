"""DistributeFilesDataset: each epoch opens only its share of a long list of files."""

from typing import TYPE_CHECKING

from returnn_core.kit import lazy_exports

if TYPE_CHECKING:
    from returnn_core_datasets_distribute.dataset import DistributeFilesDataset

__all__ = ["DistributeFilesDataset"]

__getattr__ = lazy_exports(__name__, {"DistributeFilesDataset": "dataset"})
