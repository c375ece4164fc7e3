"""What this distribution offers."""

from returnn_core import hookimpl


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {"HDFDataset": "returnn_core_datasets_hdf.dataset:HDFDataset"}
