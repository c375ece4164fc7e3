"""`checkpoint show`: the saves of a training, or the content of one file."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from returnn_core import UserError
from returnn_core.kit import log
from returnn_core_engine_torch.checkpoints.manifest import DamagedError, Manifest
from returnn_core_engine_torch.checkpoints.unit import MANIFEST, MODEL, PENDING, Unit
from returnn_core_engine_torch.commands.checkpoint.target import SingleFile, Training
from returnn_core_engine_torch.commands.output import counted, print_json, print_table
from returnn_core_engine_torch.scores.score_file import Epochs, parse_epochs, read_epochs

_FACTS = ("epoch", "step", "effective_learning_rate", "returnn_version", "optimizer_class_name", "merged_epochs")


def show(target: Training | SingleFile, as_json: bool) -> int:
    if isinstance(target, SingleFile):
        report, print_text = _file_report(target.path), _print_file
    else:
        report, print_text = _training_report(target), _print_training
    (print_json if as_json else print_text)(report)
    return 0


def size_of(unit: Unit) -> int:
    size = 0
    for path in unit.files():
        with suppress(OSError):  # A running training may prune it.
            size += os.path.getsize(path)
    return size


def _training_report(training: Training) -> dict[str, Any]:
    manifests = {unit: _manifest(unit) for unit in training.store.units()}
    epochs = _scores(training, [manifest for manifest in manifests.values() if manifest])
    saves = [
        {
            "path": str(unit),
            "epoch": unit.epoch,
            "step": manifest.step if manifest else None,
            "holds": _holds(unit),
            "bytes": size_of(unit),
            "scores": epochs[unit.epoch].scores if unit.ends_epoch and unit.epoch in epochs else {},
        }
        for unit, manifest in manifests.items()
    ]
    return {"prefix": training.store.prefix, "checkpoints": saves}


def _manifest(unit: Unit) -> Manifest | None:
    try:
        return unit.manifest()
    except DamagedError as error:
        log.warning("%s", error)
        return None


def _scores(training: Training, manifests: list[Manifest]) -> Epochs:
    if (path := training.config.value("learning_rate_file", None)) and os.path.isfile(path):
        try:
            return read_epochs(path)
        except UserError as error:
            log.warning("%s", error)
    return parse_epochs(manifests[-1].scores, "The newest manifest") if manifests else {}


def _holds(unit: Unit) -> str:
    if unit.has(PENDING):
        return "interrupted save"
    if unit.is_whole():
        return "model, optimizer" if unit.ends_epoch else "save within the epoch"
    return "model" if unit.has(MODEL) else "no model"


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

    from returnn_core_engine_torch.checkpoints.torch_files import plain_values, read_verified

    if not isinstance(content := read_verified(path), Mapping):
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
    if tensors := report["tensors"]:
        rows = [[name, tensor["dtype"], tuple(tensor["shape"])] for name, tensor in tensors.items()]
        print()
        print_table([["tensor", "dtype", "shape"], *rows], left=(0, 1, 2))
        print(f"{counted(len(tensors), 'tensor')} with {counted(report['values'], 'value')}")
