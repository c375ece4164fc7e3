"""What this distribution offers."""

from returnn_core import hookimpl
from returnn_core.hookspecs import Command, Rewriter


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {
        "HDFDataset": "returnn_core_datasets_hdf.dataset:HDFDataset",
        "NextGenHDFDataset": "returnn_core_datasets_hdf.next_gen:NextGenHDFDataset",
    }


@hookimpl
def offer_dataset_rewriters() -> dict[str, Rewriter]:
    return {"hdf_cache_size": Rewriter("returnn_core_datasets_hdf.cache_size:check_cache_size")}


@hookimpl
def offer_commands() -> dict[str, Command]:
    return {"hdf-dump": Command("returnn_core_datasets_hdf.command:main", "store a dataset as an HDF file")}


@hookimpl
def offer_config_keys() -> list[str]:
    return ["batching", "cache_size", "train"]
