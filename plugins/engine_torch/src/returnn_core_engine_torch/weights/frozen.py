"""`save_frozen_weights = False`: saves leave out the frozen weights, and a run takes them from the base model again.

The base is what a new training starts from: the result of `get_model`, `import_model_train_epoch1` and preloading.
"""

import copy
import hashlib
import os
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import attrs
import torch

from returnn_core import UserError
from returnn_core.kit import error_context, examples, log
from returnn_core_engine_torch.checkpoints.file_format import TORCH_FILES
from returnn_core_engine_torch.job import TorchJob
from returnn_core_engine_torch.weights.preload import fill, preload
from returnn_core_training.checkpoints import require_version
from returnn_core_training.resume import StartState, read_model

_VERSION = 1


@attrs.frozen(kw_only=True)
class Base:
    """How to get the base model again, and how to tell that it is the same."""

    model_arguments: tuple[int, int]  # The epoch and step for `get_model`, which also seed its random values.
    imported: str | None  # The file of `import_model_train_epoch1`.
    digests: Mapping[str, str]  # By the name in the state dict.


_bases: WeakKeyDictionary[torch.nn.Module, Base] = WeakKeyDictionary()  # Of the models that `note_base` has seen.


def base_arguments(start: StartState) -> tuple[int, int]:
    """The epoch and step to build the model with."""
    if start.frozen is None:
        return start.model_epoch, start.model_step
    return _read_entry(start).model_arguments


def with_frozen_weights(model: torch.nn.Module, job: TorchJob, start: StartState) -> StartState:
    """Adds the weights that a save has left out, from the newly built `model`. Refuses another base."""
    if start.frozen is None or start.weights is None:
        return start
    base = _read_entry(start)
    with error_context(f"{start.path} leaves out frozen weights, and needs its base model"):
        _load_base(model, job, base)
    own = model.state_dict()
    differing = [name for name, digest in base.digests.items() if name not in own or _digest(own[name]) != digest]
    if differing:
        raise UserError(
            f"{start.path} leaves out frozen weights, and was trained on another base model: {examples(differing)} "
            "differ from what get_model, import_model_train_epoch1 and preload_from_files give now. "
            "Use the same base model and float type as the training did."
        )
    weights: Any = copy.copy(start.weights)  # A state dict has attributes too.
    weights.update({name: own[name] for name in base.digests})
    return attrs.evolve(start, weights=weights)


def note_base(model: torch.nn.Module, job: TorchJob, start: StartState) -> None:
    """Call it when the model is loaded, before anything else changes it."""
    if job.weights.save_frozen_weights:
        return
    if start.frozen is not None:
        _bases[model] = _read_entry(start)
    elif start.is_resumed:
        log.warning("Saves keep the frozen weights, as these come from %s and not from a base model.", start.path)
    else:
        names = [name for name, value in model.state_dict(keep_vars=True).items() if _is_plain_parameter(value)]
        own = model.state_dict()
        _bases[model] = Base(
            model_arguments=base_arguments(start),
            imported=start.path and os.path.abspath(start.path),
            digests={name: _digest(own[name]) for name in names},
        )


def without_frozen_weights(
    model: torch.nn.Module, weights: Mapping[str, Any]
) -> tuple[Mapping[str, Any], dict[str, Any] | None]:
    """What to save of the model's whole `weights`, and the entry `frozen`. What has ever changed is saved."""
    base = _bases.get(model)
    if base is None:
        return weights, None
    own = model.state_dict(keep_vars=True)
    frozen = [name for name in base.digests if name in own and not own[name].requires_grad]
    left_out = {name: base.digests[name] for name in frozen if _digest(weights[name]) == base.digests[name]}
    kept: Any = copy.copy(weights)
    for name in left_out:
        del kept[name]
    return kept, _write_entry(attrs.evolve(base, digests=left_out))


def _load_base(model: torch.nn.Module, job: TorchJob, base: Base) -> None:
    supplied: set[str] = set()
    if base.imported is not None:
        path = TORCH_FILES.model_path(job.start.import_model_train_epoch1 or base.imported)
        missing, _ = fill(model, read_model(TORCH_FILES.read_verified(path), path).weights or {}, path)
        supplied = model.state_dict().keys() - missing
    keys = job.model
    preload(
        model, keys.preload_from_files, supplied, training=True, resumed=False, allow_empty=keys.allow_empty_preload
    )


def _write_entry(base: Base) -> dict[str, Any]:
    return {
        "version": _VERSION,
        "get_model": base.model_arguments,
        "imported": base.imported,
        "sha256": dict(base.digests),
    }


def _read_entry(start: StartState) -> Base:
    entry = start.frozen or {}
    require_version(entry["version"], _VERSION, f"The entry 'frozen' of {start.path}")
    epoch, step = entry["get_model"]
    return Base(model_arguments=(epoch, step), imported=entry["imported"], digests=entry["sha256"])


def _is_plain_parameter(value: Any) -> bool:
    if not isinstance(value, torch.nn.Parameter) or torch.nn.parameter.is_lazy(value):
        return False
    return value.layout == torch.strided and not value.is_quantized and not value.is_meta


def _digest(tensor: torch.Tensor) -> str:
    digest = hashlib.sha256(f"{tensor.dtype} {tuple(tensor.shape)}".encode())
    digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
