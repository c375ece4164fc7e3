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
    return {
        "classic_datasets": Rewriter("returnn_core_compat.classic.rewriter:rewrite_classic_dataset"),
        "mini_returnn_datasets": Rewriter("returnn_core_compat.mini.datasets:rewrite_mini_dataset", order=1),
    }


@hookimpl
def offer_config_rewriters() -> dict[str, Rewriter]:
    return {"mini_returnn": Rewriter("returnn_core_compat.mini.rewriter:rewrite_mini_config")}


@hookimpl
def offer_config_keys() -> tuple[str, ...]:
    return KEYS


@hookimpl
def offer_commands() -> dict[str, Command]:
    return {
        "calculate-word-error-rate": _command("tools.word_error_rate", "`wer` with the flags of RETURNN's tool"),
        "cleanup-old-models": _command("tools.cleanup", "remove the checkpoints that a training no longer needs"),
        "dump-dataset-raw-strings": _command("tools.raw_strings", "write a dataset's texts as a dict by tag"),
        "make-root": _command("root", "write a directory to use as i6_core's returnn_root"),
        "tune-scales": _command("tools.scale_tuning", "find the best scales for rescoring n-best lists"),
    }


def _command(module: str, summary: str) -> Command:
    return Command(f"returnn_core_compat.{module}:main", summary)
