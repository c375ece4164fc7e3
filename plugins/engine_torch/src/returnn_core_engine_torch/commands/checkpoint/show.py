"""`checkpoint show`: the saves of a training, or the content of one file."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from returnn_core import UserError
from returnn_core.kit import log
from returnn_core_engine_torch.checkpoints.file_format import MODEL, TORCH_FILES
from returnn_core_engine_torch.commands.checkpoint.target import SingleFile, TrainingFiles
from returnn_core_training.checkpoints import MANIFEST, PENDING, Checkpoint, DamagedError, Manifest
from returnn_core_training.output import counted, print_json, print_table
from returnn_core_training.scores import Epochs, parse_epochs, read_epochs

_FACTS = ("epoch", "step", "effective_learning_rate", "returnn_version", "optimizer_class_name", "merged_epochs")


def show(target: TrainingFiles | SingleFile, as_json: bool) -> int:
    if isinstance(target, SingleFile):
        report, print_text = _file_report(target.path), _print_file
    else:
        report, print_text = _training_report(target), _print_training
    if as_json:
        print_json(report)
    else:
        print_text(report)
    return 0


def size_of(checkpoint: Checkpoint) -> int:
    size = 0
    for path in checkpoint.files():
        with suppress(OSError):  # A running training may prune it.
            size += os.path.getsize(path)
    return size


def _training_report(training: TrainingFiles) -> dict[str, Any]:
    manifests = {checkpoint: _manifest(checkpoint) for checkpoint in training.store.checkpoints()}
    epochs = _scores(training, [manifest for manifest in manifests.values() if manifest])
    saves = [
        {
            "path": str(checkpoint),
            "epoch": checkpoint.epoch,
            "step": manifest.step if manifest else None,
            "holds": _holds(checkpoint),
            "bytes": size_of(checkpoint),
            "scores": epochs[checkpoint.epoch].scores if checkpoint.ends_epoch and checkpoint.epoch in epochs else {},
        }
        for checkpoint, manifest in manifests.items()
    ]
    return {"prefix": training.store.prefix, "checkpoints": saves}


def _manifest(checkpoint: Checkpoint) -> Manifest | None:
    try:
        return checkpoint.manifest()
    except DamagedError as error:
        log.warning("%s", error)
        return None


def _scores(training: TrainingFiles, manifests: list[Manifest]) -> Epochs:
    path = training.score_file
    if path and os.path.isfile(path):
        try:
            return read_epochs(path)
        except UserError as error:
            log.warning("%s", error)
    if manifests:
        return parse_epochs(manifests[-1].scores, "The newest manifest")
    return {}


def _holds(checkpoint: Checkpoint) -> str:
    if checkpoint.has(PENDING):
        return "interrupted save"
    if checkpoint.is_whole():
        if checkpoint.ends_epoch:
            return "model, optimizer"
        return "save within the epoch"
    if checkpoint.has(MODEL):
        return "model"
    return "no model"


def _print_training(report: Mapping[str, Any]) -> None:
    saves = report["checkpoints"]
    keys = sorted({key for save in saves for key in save["scores"]})
    keys = [key for key in keys if key.startswith("dev_")] or keys
    rows = [["file", "epoch", "step", "holds", "MB", *keys]]
    for save in saves:
        scores = [f"{save['scores'][key]:#.6g}" if key in save["scores"] else "-" for key in keys]
        step = "-" if save["step"] is None else save["step"]
        rows.append([save["path"], save["epoch"], step, save["holds"], f"{save['bytes'] / 1e6:,.1f}", *scores])
    print_table(rows, left=(0, 3))
    print(f"{counted(len(saves), 'checkpoint')}, {sum(save['bytes'] for save in saves) / 1e6:,.1f} MB")


def _file_report(path: str) -> dict[str, Any]:
    if path.endswith(MANIFEST):
        raise UserError(f"{path} is a manifest, which is plain JSON. Name the checkpoint beside it.")
    import torch

    from returnn_core_engine_torch.checkpoints.torch_files import plain_values

    content = TORCH_FILES.read_verified(path)
    if not isinstance(content, Mapping):
        raise UserError(f"{path} holds a {type(content).__name__}. Name a checkpoint or a state dict.")
    weights = content["model"] if isinstance(content.get("model"), Mapping) else content
    tensors = {str(name): value for name, value in weights.items() if isinstance(value, torch.Tensor)}
    facts = {key: content[key] for key in _FACTS if key in content}
    return {
        "path": path,
        "bytes": os.path.getsize(path),
        **plain_values({key: v.tolist() if isinstance(v, torch.Tensor) else v for key, v in facts.items()}),
        "values": sum(tensor.numel() for tensor in tensors.values()),
        "tensors": {
            name: {"shape": list(tensor.shape), "dtype": str(tensor.dtype).removeprefix("torch.")}
            for name, tensor in tensors.items()
        },
    }


def _print_file(report: Mapping[str, Any]) -> None:
    print_table([[key, value] for key, value in report.items() if key not in ("tensors", "values")], left=(0, 1))
    tensors = report["tensors"]
    if tensors:
        rows = [[name, tensor["dtype"], tuple(tensor["shape"])] for name, tensor in tensors.items()]
        print()
        print_table([["tensor", "dtype", "shape"], *rows], left=(0, 1, 2))
        print(f"{counted(len(tensors), 'tensor')} with {counted(report['values'], 'value')}")
