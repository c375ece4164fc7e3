"""What this distribution offers."""

from returnn_core.hookspecs import hookimpl


@hookimpl
def offer_datasets() -> dict[str, str]:
    reference = "returnn_core_datasets_distribute.dataset:DistributeFilesDataset"
    return {"DistributeFilesDataset": reference, "ConcatFilesDataset": reference}
