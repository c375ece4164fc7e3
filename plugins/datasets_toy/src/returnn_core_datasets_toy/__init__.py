"""Small generated datasets."""

from typing import TYPE_CHECKING

from returnn_core.kit import lazy_exports

if TYPE_CHECKING:
    from returnn_core_datasets_toy.generated import GeneratedDataset

__all__ = ["GeneratedDataset"]

__getattr__ = lazy_exports(__name__, {"GeneratedDataset": "generated"})
