"""`get_model`, and everything that happens to its result before the first step."""

import importlib
import sys
from typing import Any

import torch

from returnn_core import Config, UserError
from returnn_core.kit import check_options, examples, forward_compatible_kwargs, log
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.origin import Origin
from returnn_core_engine_torch.randomness import model_seed
from returnn_core_engine_torch.steps.context import get_run_ctx
from returnn_core_engine_torch.weights.preload import Preloaded, fill, preload

_FRONTEND = "returnn_core_frontend"


def build_model(
    config: Config,
    origin: Origin,
    device: torch.device,
    float_dtype: torch.dtype | None,
    *,
    training: bool,
    moves: bool = True,
) -> torch.nn.Module:
    get_model = settings.required_callback(config, "get_model", "epoch, step")
    hooks = [settings.checked_callback(hook, "load_model_post_hooks") for hook in config.list("load_model_post_hooks")]
    epoch, step = origin.model_epoch, origin.model_step
    seed = get_run_ctx().model_seed = model_seed(config.int("random_seed", 42) or 0, epoch, step)
    torch.manual_seed(seed)
    given = get_model(epoch=epoch, step=step, device=str(device), **forward_compatible_kwargs())
    model: object = given.to_torch_module() if hasattr(given, "to_torch_module") else given
    if not isinstance(model, torch.nn.Module):
        raise UserError(f"get_model returned {model!r:.80}. Return a torch.nn.Module or an rf.Module.")
    if f"{_FRONTEND}._modules" in sys.modules:  # Only then can the model hold rf modules.
        importlib.import_module(f"{_FRONTEND}.bridge").register_rf_members(model)
    if float_dtype is not None:
        model.to(float_dtype)

    preloaded = _load(model, config, origin, training)
    if moves:
        model.to(device)
    _turn_into_buffers(model, preloaded.frozen)
    for hook in hooks:
        hook(model=given, **forward_compatible_kwargs())
    if (options := config.typed_value("torch_compile")) or options == {}:
        if any(users_module(module) is not module for module in model.modules()):
            raise UserError("torch_compile cannot trace rf modules, and the model has some. Leave the key out.")
        _compile(model, {} if isinstance(options, int) else settings.mapping(options, "torch_compile"))
    size = sum(p.numel() for p in model.parameters() if not torch.nn.parameter.is_lazy(p))
    log.info("Model: %s with %s parameters, on %s.", type(given).__name__, f"{size:,}", device)
    return model


def users_module(module: torch.nn.Module) -> Any:
    """The object whose `to_torch_module` gave this module, or else the module itself."""
    return getattr(module, "source_module", module)


def _load(model: torch.nn.Module, config: Config, origin: Origin, training: bool) -> Preloaded:
    missing: list[str] = []
    surplus: list[str] = []
    if origin.weights is not None:
        log.info("Loading %s", origin.path)
        missing, surplus = fill(model, origin.weights, str(origin.path))
    own = model.state_dict(keep_vars=True)
    supplied = set() if origin.weights is None else own.keys() - missing
    preloaded = preload(model, config, supplied, training=training, resumed=origin.is_resumed)
    optional = {key for key, value in own.items() if getattr(value, "non_critical_for_restore", False)}
    if lacking := [key for key in missing if key not in preloaded.supplied and key not in optional]:
        raise UserError(
            f"{origin.path} lacks the model's entries {examples(lacking, 10)}"
            + (f" and has the surplus entries {examples(surplus, 10)}" if surplus else "")
            + ". Use the model that it was saved from, or load it through preload_from_files with ignore_missing."
        )
    if surplus:
        log.info("The model has no use for these entries of %s: %s", origin.path, examples(surplus, 10))
    return preloaded


def _compile(model: torch.nn.Module, options: dict[str, Any]) -> None:
    check_options(torch.compile, options, "torch_compile")
    try:
        if type(model).forward.__module__.startswith("torch."):
            # `Module.compile` passes over torch's own classes, such as Sequential, unless other code calls them.
            call = torch.compile(lambda *args, **kwargs: model._call_impl(*args, **kwargs), **options)
            model._compiled_call_impl = call
        else:
            model.compile(**options)
    except RuntimeError as error:  # Nothing is traced yet, so this concerns the options.
        raise UserError(f"torch_compile is {options!r}, which torch refuses: {error}") from None


def _turn_into_buffers(model: torch.nn.Module, keys: set[str]) -> None:
    """These are then neither trained nor saved, under any of their names."""
    frozen = {id(value) for key, value in model.state_dict(keep_vars=True).items() if key in keys} if keys else set()
    for module in model.modules() if frozen else ():
        for name, value in [*module._parameters.items(), *module._buffers.items()]:
            if value is not None and id(value) in frozen:
                module._parameters.pop(name, None)
                module._buffers[name] = value.requires_grad_(False)
                module._non_persistent_buffers_set.add(name)
