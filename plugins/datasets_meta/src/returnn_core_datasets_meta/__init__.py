"""Datasets that join, mix and transform other datasets, and base classes for writing more."""

from typing import TYPE_CHECKING

from returnn_core.kit import lazy_exports

if TYPE_CHECKING:
    from returnn_core_datasets_meta.callbacks import LaplaceOrdering, Sequential
    from returnn_core_datasets_meta.records import RecordDataset
    from returnn_core_datasets_meta.wrapper import Wrapper

__all__ = ["LaplaceOrdering", "RecordDataset", "Sequential", "Wrapper"]

__getattr__ = lazy_exports(
    __name__,
    {"LaplaceOrdering": "callbacks", "RecordDataset": "records", "Sequential": "callbacks", "Wrapper": "wrapper"},
)
