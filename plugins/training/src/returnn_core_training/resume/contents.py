"""What the files of a checkpoint hold: RETURNN's layout for whole epochs, and our own for a save within one."""

import os
import re
from collections.abc import Mapping
from typing import Any

import attrs

from returnn_core import UserError
from returnn_core_training.checkpoints import PARTIAL, Checkpoint, require_version
from returnn_core_training.resume.position import Position, read_position, write_position
from returnn_core_training.resume.start import StartState

_PARTIAL_FORMAT = "returnn-core save within an epoch"
_PARTIAL_VERSION = 2  # Version 1 has neither `average` nor `frozen`, and reads like a save that needs none.


@attrs.frozen(kw_only=True)
class Snapshot:
    """What an engine hands over for a save, in whatever types its `FileFormat` can write."""

    weights: Mapping[str, Any]
    optimizer: Mapping[str, Any]  # The content of the optimizer file.
    learning_rate: float
    accumulation: Any = None  # Gradients that wait for an update. Kept only within an epoch.
    model_arguments: tuple[int, int] = (1, 0)  # The epoch and step that the model was built with. Likewise.
    average: Mapping[str, Any] | None = None  # The moving averages of the trained weights.
    frozen: Mapping[str, Any] | None = None  # What identifies the weights that `weights` leaves out.


def write_contents(checkpoint: Checkpoint, snapshot: Snapshot, position: Position) -> dict[str, dict[str, Any]]:
    """The content of each file, by its ending."""
    file_format = checkpoint.file_format
    facts = {
        "epoch": position.epoch,
        "step": position.step,
        "effective_learning_rate": snapshot.learning_rate,
        "returnn_version": file_format.writer_version(),
    }
    model = {"model": snapshot.weights}
    if snapshot.average:
        model["average"] = snapshot.average
    if snapshot.frozen:
        model["frozen"] = snapshot.frozen
    if checkpoint.ends_epoch:
        return {
            file_format.model_ending: {**model, **facts},
            file_format.optimizer_ending: {**snapshot.optimizer, **facts},
        }
    content = {
        "format": _PARTIAL_FORMAT,
        "version": _PARTIAL_VERSION,
        **model,
        "optimizer": snapshot.optimizer,
        "progress": {**write_position(position), "accumulation": snapshot.accumulation},
        "get_model": snapshot.model_arguments,
    }
    return {PARTIAL: content | facts}


def read_checkpoint(checkpoint: Checkpoint) -> StartState:
    """All that resuming needs, from a checkpoint that has been verified."""
    file_format = checkpoint.file_format
    content = file_format.read(str(checkpoint))
    manifest = checkpoint.manifest()
    start = attrs.evolve(read_model(content, str(checkpoint)), manifest=manifest)
    if checkpoint.ends_epoch:
        return attrs.evolve(
            start,
            model_epoch=checkpoint.epoch,
            finished_epochs=checkpoint.epoch,
            optimizer=file_format.read(checkpoint.stem + file_format.optimizer_ending),
            is_intact_save=manifest is not None,
        )
    require_version(content["version"], _PARTIAL_VERSION, str(checkpoint))
    model_epoch, model_step = content["get_model"]
    return attrs.evolve(
        start,
        model_epoch=model_epoch,
        model_step=model_step,
        finished_epochs=checkpoint.epoch - 1,
        optimizer=content["optimizer"],
        position=read_position(content["progress"]),
        accumulation=content["progress"]["accumulation"],
        is_intact_save=True,
    )


def read_model(content: Any, path: str) -> StartState:
    """The weights alone, from the content of a model's file or from a bare state dict."""
    if not isinstance(content, Mapping):
        raise UserError(f"{path} holds a {type(content).__name__}. Name a checkpoint or a state dict.")
    if not isinstance(content.get("model"), Mapping):
        content = {"model": content}
    epoch = content.get("epoch")
    if epoch is None:
        epoch = epoch_in_name(path) or 1
    step = content.get("step")
    if step is None:
        step = 1
    return StartState(
        path=path,
        weights=content["model"],
        average=content.get("average"),
        frozen=content.get("frozen"),
        model_epoch=int(epoch),
        model_step=int(step) - 1,
        global_step=int(step),
    )


def epoch_in_name(path: str) -> int | None:
    numbers = re.findall(r"\.(\d+)", os.path.basename(os.path.realpath(path)))
    if numbers:
        return int(numbers[-1])
    return None
