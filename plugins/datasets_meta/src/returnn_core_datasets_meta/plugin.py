"""What this distribution offers."""

from returnn_core import hookimpl


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {
        "MetaDataset": "returnn_core_datasets_meta.meta:MetaDataset",
    }
