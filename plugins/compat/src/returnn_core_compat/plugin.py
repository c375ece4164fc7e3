"""What this distribution offers."""

from returnn_core.hookspecs import Command, Rewriter, hookimpl
from returnn_core_compat.alias import install
from returnn_core_compat.mini.keys import KEYS


@hookimpl
def set_up_process() -> None:
    install()


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {"MapDatasetWrapper": "returnn_core_compat.classic.map_source:MapDataset"}


@hookimpl
def offer_dataset_rewriters() -> dict[str, Rewriter]:
    return {"classic_datasets": Rewriter("returnn_core_compat.classic.rewriter:rewrite_classic_dataset")}


@hookimpl
def offer_config_rewriters() -> dict[str, Rewriter]:
    return {"mini_returnn": Rewriter("returnn_core_compat.mini.rewriter:rewrite_mini_config")}


@hookimpl
def offer_config_keys() -> tuple[str, ...]:
    return KEYS


@hookimpl
def offer_commands() -> dict[str, Command]:
    return {"make-root": Command("returnn_core_compat.root:main", "write a directory to use as i6_core's returnn_root")}
