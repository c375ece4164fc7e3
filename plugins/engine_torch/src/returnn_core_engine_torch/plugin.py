"""What the torch engine offers. Nothing here imports torch."""

from returnn_core.hookspecs import Command, Rewriter, hookimpl
from returnn_core_engine_torch.job import TorchJob
from returnn_core_engine_torch.keys import IGNORED_KEYS, REFUSED_KEYS

_PACKAGE = "returnn_core_engine_torch"


@hookimpl
def offer_engines() -> dict[str, dict[str, str]]:
    tasks = {
        "train": f"{_PACKAGE}.tasks:train",
        "forward": f"{_PACKAGE}.tasks:forward",
        "eval": f"{_PACKAGE}.tasks:evaluate",
        "initialize_model": f"{_PACKAGE}.tasks:initialize_model",
        "cleanup_old_models": f"{_PACKAGE}.tasks:clean_up",
        "check": f"{_PACKAGE}.check.task:CHECK",
    }
    return {"torch": tasks}


@hookimpl
def offer_engine_observers() -> dict[str, dict[str, str]]:
    names = ("lovely_tensors", "profiler", "tensorboard", "wandb")
    return {name: {"torch": f"{_PACKAGE}.observers.{name}:observe"} for name in names}


@hookimpl
def offer_commands() -> dict[str, Command]:
    return {
        "average-checkpoints": Command(f"{_PACKAGE}.commands.average:main", "write the mean of several checkpoints"),
        "checkpoint": Command(f"{_PACKAGE}.commands.checkpoint.command:main", "show, verify or clean up checkpoints"),
        "export-onnx": Command(f"{_PACKAGE}.commands.export_onnx:main", "export forward_step as an ONNX file"),
    }


@hookimpl
def offer_config_rewriters() -> dict[str, Rewriter]:
    return {"log_per_rank": Rewriter(f"{_PACKAGE}.distributed.launch:name_log_files", order=50)}


@hookimpl
def offer_dataset_rewriters() -> dict[str, Rewriter]:
    return {"torch_datasets": Rewriter(f"{_PACKAGE}.loader.rewriter:rewrite_torch_dataset", order=2)}


@hookimpl
def offer_config_keys() -> list[str]:
    return [*TorchJob.known_keys(), *IGNORED_KEYS, *REFUSED_KEYS, "packed_batch_size"]
