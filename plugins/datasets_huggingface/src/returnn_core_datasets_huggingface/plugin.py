"""What this distribution offers. It names its classes and does not import them, so that commands start quickly."""

from returnn_core.hookspecs import hookimpl

_PACKAGE = "returnn_core_datasets_huggingface"


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {
        "HuggingFaceDataset": f"{_PACKAGE}.dataset:HuggingFaceDataset",
        "ParquetDataset": f"{_PACKAGE}.parquet:ParquetDataset",
    }
