"""`get_model`, and everything that happens to its result before the first step."""

import importlib
import sys
from collections.abc import Mapping
from typing import Any

import torch

from returnn_core import UserError
from returnn_core.kit import check_options, examples, forward_compatible_kwargs, log
from returnn_core_engine_torch.job import TorchJob
from returnn_core_engine_torch.randomness import model_seed
from returnn_core_engine_torch.steps.context import get_run_ctx
from returnn_core_engine_torch.weights.average import with_average
from returnn_core_engine_torch.weights.buffers import freeze
from returnn_core_engine_torch.weights.frozen import base_arguments, note_base, with_frozen_weights
from returnn_core_engine_torch.weights.preload import Preloaded, fill, preload
from returnn_core_training.resume import StartState

FRONTEND = "returnn_core_frontend"


def build_model(
    job: TorchJob, start: StartState, device: torch.device, float_dtype: torch.dtype | None, *, moves: bool
) -> torch.nn.Module:
    """Builds and loads the model. Without `moves`, it is left to the caller to put it on the device."""
    keys = job.model
    epoch, step = base_arguments(start)
    seed = get_run_ctx().model_seed = model_seed(job.general.random_seed, epoch, step)
    torch.manual_seed(seed)
    given = keys.get_model(epoch=epoch, step=step, device=str(device), **forward_compatible_kwargs())
    model: object = given.to_torch_module() if hasattr(given, "to_torch_module") else given
    if not isinstance(model, torch.nn.Module):
        raise UserError(f"get_model returned {model!r:.80}. Return a torch.nn.Module or an rf.Module.")
    if f"{FRONTEND}._modules" in sys.modules:  # Only then can the model hold rf modules.
        importlib.import_module(f"{FRONTEND}.bridge").register_rf_members(model)
    if float_dtype is not None:
        model.to(float_dtype)

    start = with_frozen_weights(model, job, with_average(job, start))
    preloaded = _load(model, job, start)
    note_base(model, job, start)
    if moves:
        model.to(device)
    freeze(model, preloaded.frozen)
    for hook in keys.load_model_post_hooks:
        hook(model=given, **forward_compatible_kwargs())
    if keys.torch_compile is not None:
        _compile(model, keys.torch_compile)
    log.info("Model: %s with %s parameters, on %s.", type(given).__name__, f"{count_parameters(model):,}", device)
    return model


def count_parameters(model: torch.nn.Module) -> int:
    return sum(param.numel() for param in model.parameters() if not torch.nn.parameter.is_lazy(param))


def users_module(module: torch.nn.Module) -> Any:
    """The object whose `to_torch_module` gave this module, or else the module itself."""
    return getattr(module, "source_module", module)


def _load(model: torch.nn.Module, job: TorchJob, start: StartState) -> Preloaded:
    missing: list[str] = []
    surplus: list[str] = []
    if start.weights is not None:
        log.info("Loading %s", start.path)
        missing, surplus = fill(model, start.weights, str(start.path))
    own = model.state_dict(keep_vars=True)
    supplied = set() if start.weights is None else own.keys() - missing
    preloaded = preload(
        model,
        job.model.preload_from_files,
        supplied,
        training=job.task in ("train", "initialize_model"),
        resumed=start.is_resumed,
        allow_empty=job.model.allow_empty_preload,
    )
    optional = {key for key, value in own.items() if getattr(value, "non_critical_for_restore", False)}
    lacking = [key for key in missing if key not in preloaded.supplied and key not in optional]
    if lacking:
        also = f" and has the surplus entries {examples(surplus, 10)}" if surplus else ""
        raise UserError(
            f"{start.path} lacks the model's entries {examples(lacking, 10)}{also}. "
            "Use the model that it was saved from, or load it through preload_from_files with ignore_missing."
        )
    if surplus:
        log.info("The model has no use for these entries of %s: %s", start.path, examples(surplus, 10))
    return preloaded


def _compile(model: torch.nn.Module, options: Mapping[str, Any]) -> None:
    check_options(torch.compile, options, "torch_compile")
    if any(users_module(module) is not module for module in model.modules()):
        # torch cannot trace code that works with dims, so the frontend compiles those layers that it knows.
        importlib.import_module(f"{FRONTEND}.bridge").compile_layers(model, **options)
        return
    try:
        if type(model).forward.__module__.startswith("torch."):
            # `Module.compile` passes over torch's own classes, such as Sequential, unless other code calls them.
            call = torch.compile(lambda *args, **kwargs: model._call_impl(*args, **kwargs), **options)
            model._compiled_call_impl = call
        else:
            model.compile(**options)
    except RuntimeError as error:  # Nothing is traced yet, so this concerns the options.
        raise UserError(f"torch_compile is {options!r}, which torch refuses: {error}") from None
