"""Where a run's weights, optimizer state and position come from."""

import os
import re
from collections.abc import Mapping
from typing import Any

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import log
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.manifest import DamagedError, Manifest, require_version
from returnn_core_engine_torch.checkpoints.store import Store
from returnn_core_engine_torch.checkpoints.torch_files import model_path, read_torch_file, read_verified
from returnn_core_engine_torch.checkpoints.unit import MODEL, OPTIMIZER, Unit, read_manifest, verify_file

PARTIAL_FORMAT, PARTIAL_VERSION = "returnn-core save within an epoch", 1
EXTRAS, EXTRAS_VERSION = "returnn_core", 1  # Our entry in an optimizer file. RETURNN passes over it.


@attrs.define(kw_only=True)
class Origin:
    path: str | None = None
    weights: Mapping[str, Any] | None = None
    model_epoch: int = 1  # These two are what `get_model` gets.
    model_step: int = 0
    global_step: int = 0
    finished_epochs: int = 0  # Training goes on with the next.
    optimizer: Mapping[str, Any] | None = None  # The content of an optimizer file.
    progress: Mapping[str, Any] | None = None  # Only from a save within an epoch.
    manifest: Manifest | None = None
    is_intact_save: bool = False  # The weights and the optimizer state are known to be of one save.
    own_weights: Mapping[str, Any] | None = None  # The entries in which this rank differs from `weights`.

    @property
    def is_resumed(self) -> bool:
        """Whether the weights stand for an epoch, as those of `load` do. Imported ones come before the first."""
        return bool(self.progress) or (self.weights is not None and self.model_epoch > 0)


def training_origin(config: Config, store: Store | None, last_epoch: int) -> Origin:
    start_epoch = None if config.value("start_epoch", "auto") == "auto" else settings.count(config, "start_epoch", 1)
    needs_optimizer = not config.is_true("resume_without_optimizer")
    if start_epoch is None and store is not None:
        if not needs_optimizer and (lone := _lone_model(store, last_epoch)):
            return _without_optimizer(attrs.evolve(_from_file(str(lone)), model_epoch=lone.epoch), lone.stem)
        if found := store.find_resumable(last_epoch, tidy=not config.is_true("dry_run")):
            return _from_unit(*found)
    elif start_epoch is not None:
        if store and (newest := store.newest()) and newest.epoch >= start_epoch:
            log.warning(
                "start_epoch is %d, so the checkpoints up to %s are written anew. A run without start_epoch resumes "
                "from the highest, be it old or new. To prevent that, move the old ones away.",
                *(start_epoch, newest),
            )
        if start_epoch > 1:
            return _before_start_epoch(store, start_epoch)
    if imported := config.value("import_model_train_epoch1", None):
        return attrs.evolve(_from_file(model_path(imported)), model_epoch=0)
    if not (load := config.value("load", None)):
        return Origin()
    path = model_path(load)
    origin = _from_file(path)
    if start_epoch == 1 or _epoch_in_name(path) is None:
        return origin
    return _with_optimizer(origin, path, store, needs_optimizer)


def inference_origin(config: Config) -> Origin:
    if load := config.value("load", None):
        return _from_file(model_path(load))
    if config.int("load_epoch", None) not in (None, 0, -1):  # RETURNN's spellings of "unset".
        settings.required(config, "model", "the prefix of the checkpoints that load_epoch counts")
        unit = Store(config.value("model", "")).unit(settings.count(config, "load_epoch", 1))
        return _from_file(model_path(str(unit)))
    models = Store(prefix).models() if (prefix := config.value("model", None)) else []
    for unit in reversed(models):
        try:
            return _from_file(str(unit))
        except DamagedError as error:
            if unit == models[0]:
                raise
            log.warning("%s Trying the checkpoint before it.", error)
    if not (config.is_true("allow_random_model_init") or config.is_true("preload_from_files")):
        log.warning("There is no checkpoint, so the model has its initial weights. Set 'load' to use trained ones.")
    return Origin()


def is_trained(store: Store, last_epoch: int) -> bool:
    """Whether the last epoch has a sound model, and its optimizer state has been tidied away."""
    whole = [unit for unit in store.units() if unit.is_whole()]
    if whole and (store.unit(last_epoch) in whole or whole[-1].epoch <= last_epoch):
        return False
    try:
        verify_file(store.unit(last_epoch).stem, MODEL)
    except DamagedError:
        return False
    return True


def _from_unit(unit: Unit, manifest: Manifest | None) -> Origin:
    path = str(unit)
    content = read_torch_file(path)
    origin = _from_content(content, path)
    origin.manifest, origin.is_intact_save = manifest, manifest is not None or not unit.ends_epoch
    if unit.ends_epoch:
        origin.model_epoch = origin.finished_epochs = unit.epoch
        origin.optimizer = read_torch_file(unit.stem + OPTIMIZER)
        return origin
    require_version(content["version"], PARTIAL_VERSION, path)
    origin.model_epoch, origin.model_step = content["get_model"]
    origin.optimizer, origin.progress = content["optimizer"], content["progress"]
    origin.finished_epochs = unit.epoch - 1
    return origin


def _before_start_epoch(store: Store | None, start_epoch: int) -> Origin:
    if store is None:
        raise UserError(f"start_epoch is {start_epoch}, which needs the checkpoint before it. Set 'model'.")
    unit = store.unit(start_epoch - 1)
    try:
        return _from_unit(unit, unit.verify())
    except DamagedError as error:
        raise UserError(f"start_epoch is {start_epoch}, but {error} Remove start_epoch, or restore the file.") from None


def _from_file(path: str) -> Origin:
    return _from_content(read_verified(path), path)


def _from_content(content: Any, path: str) -> Origin:
    if not isinstance(content, Mapping):
        raise UserError(f"{path} holds a {type(content).__name__}. Name a checkpoint or a state dict.")
    fields: Mapping[str, Any] = content if isinstance(content.get("model"), Mapping) else {"model": content}
    epoch, step = fields.get("epoch"), 1 if fields.get("step") is None else int(fields["step"])
    epoch = (_epoch_in_name(path) or 1) if epoch is None else int(epoch)
    return Origin(path=path, weights=fields["model"], model_epoch=epoch, model_step=step - 1, global_step=step)


def _lone_model(store: Store, last_epoch: int) -> Unit | None:
    """The newest save, if it is a model without an optimizer file."""
    units = [unit for unit in store.units() if unit.epoch <= last_epoch and unit.has(unit.parts[-1])]
    return units[-1] if units and not units[-1].is_whole() else None


def _without_optimizer(origin: Origin, stem: str) -> Origin:
    log.warning("%s does not exist, so training goes on with a new optimizer.", stem + OPTIMIZER)
    return attrs.evolve(origin, finished_epochs=origin.model_epoch, manifest=read_manifest(stem))


def _with_optimizer(origin: Origin, path: str, store: Store | None, required: bool) -> Origin:
    """Training goes on from `load`, with the optimizer state under `model` or else the one beside that file."""
    stem = os.path.realpath(path).removesuffix(MODEL)
    for place in [*([store.unit(origin.model_epoch).stem] if store else []), stem]:
        if os.path.exists(place + OPTIMIZER):
            verify_file(place, OPTIMIZER)
            optimizer, manifest = read_torch_file(place + OPTIMIZER), read_manifest(stem)
            return attrs.evolve(origin, finished_epochs=origin.model_epoch, optimizer=optimizer, manifest=manifest)
    if not required:
        return _without_optimizer(origin, stem)
    raise UserError(
        f"'load' is the checkpoint of epoch {origin.model_epoch}, so training would go on from there, but "
        f"{stem + OPTIMIZER} does not exist. To start at epoch 1 with these weights, use import_model_train_epoch1."
    )


def _epoch_in_name(path: str) -> int | None:
    numbers = re.findall(r"\.(\d+)", os.path.basename(os.path.realpath(path)))
    return int(numbers[-1]) if numbers else None
