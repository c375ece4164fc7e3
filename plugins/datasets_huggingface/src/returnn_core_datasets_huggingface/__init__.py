"""Hugging Face datasets and parquet files."""

from typing import TYPE_CHECKING

from returnn_core.kit import lazy_exports

if TYPE_CHECKING:
    from returnn_core_datasets_huggingface.dataset import HuggingFaceDataset
    from returnn_core_datasets_huggingface.folders import arrow_shards
    from returnn_core_datasets_huggingface.parquet import ParquetDataset

__all__ = ["HuggingFaceDataset", "ParquetDataset", "arrow_shards"]

__getattr__ = lazy_exports(
    __name__, {"HuggingFaceDataset": "dataset", "ParquetDataset": "parquet", "arrow_shards": "folders"}
)
