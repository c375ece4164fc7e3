"""Datasets that join, mix and transform other datasets."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from returnn_core_datasets_meta.callbacks import LaplaceOrdering, Sequential

__all__ = ["LaplaceOrdering", "Sequential"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from returnn_core_datasets_meta import callbacks

    return getattr(callbacks, name)
