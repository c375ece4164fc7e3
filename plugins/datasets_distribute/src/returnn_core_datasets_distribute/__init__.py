"""DistributeFilesDataset: each epoch opens only its share of a long list of files."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from returnn_core_datasets_distribute.dataset import DistributeFilesDataset

__all__ = ["DistributeFilesDataset"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from returnn_core_datasets_distribute import dataset

    return getattr(dataset, name)
