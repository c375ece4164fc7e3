"""The config rewriter: recognises the dialect, and says the same in the engine's keys."""

import copy
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from returnn_core import Config, UserError
from returnn_core.kit import check_options, error_context
from returnn_core_compat.mini import callbacks
from returnn_core_compat.mini.keys import KEYS

_GROUPING_OPTIONS = {"param_groups_custom", "weight_decay_modules_blacklist", "weight_decay_custom_include_check"}
_FORWARDING = {"forward_data": callbacks.no_forward_set, "sort_dataset": False, "allow_skipping_seqs_in_forward": True}


def rewrite_mini_config(config: Config) -> Config:
    if not _is_mini(config):
        return config
    # The keys are the globals of the user's functions, which have to go on seeing the user's own values.
    rewritten = copy.copy(config)
    defaults = {
        "batch_size": 1,
        "seed_each_epoch": False,
        "score_prefixes": {"train": ""},
        "resume_without_optimizer": config.is_true("allow_missing_optimizer_checkpoint"),
        **_clipping(config),
        **(_FORWARDING if _is_forward(config) else _training(config)),
    }
    rewritten.update({key: value for key, value in defaults.items() if not config.has(key)})
    rewritten.update(_callbacks(config) | _weights(config) | _chunking(config) | {"gradient_clip_norm": None})
    if _is_forward(config) and config.typed_value("forward") is not None:
        rewritten.set("forward_data", config.typed_value("forward"))
    return rewritten


def _is_forward(config: Config) -> bool:
    return config.value("task", "train") == "forward"


def _is_mini(config: Config) -> bool:
    """The task's step decides. One that hides its parameters leaves it to the keys."""
    keys = ("forward_step", "train_step") if _is_forward(config) else ("train_step", "forward_step")
    step = next(filter(callable, map(config.typed_value, keys)), None)
    if step is None:
        return False
    try:
        parameters = inspect.signature(step).parameters
    except ValueError:
        return False
    if "extern_data" in parameters:
        return False
    named = [parameters[name] for name in ("data", "run_ctx") if name in parameters]
    if config.has("extern_data"):
        return any(parameter.default is parameter.empty for parameter in named)
    return bool(named) or any(map(config.has, KEYS))


def _function(config: Config, key: str) -> Any:
    function = config.typed_value(key)
    if function is not None and not callable(function):
        raise UserError(f"{key} is {function!r:.80}. Use a function.")
    return function


def _callbacks(config: Config) -> dict[str, Any]:
    adapter: Any
    adapters: dict[str, Any] = {
        "get_model": callbacks.get_model,
        "train_step": callbacks.step,
        "forward_step": callbacks.step,
    }
    keys: dict[str, Any] = {
        key: partial(adapter, own) for key, adapter in adapters.items() if (own := _function(config, key))
    }
    # The fork knows none of these names, so they may hold anything of the user's.
    for key, adapter in (("startup_callback", callbacks.announce), ("epoch_start", callbacks.epoch_start)):
        keys[key] = partial(adapter, own if callable(own := config.typed_value(key)) else None)
    hooks = callbacks.ForwardHooks(_function(config, "forward_init_hook"), _function(config, "forward_finish_hook"))
    return keys | {"extern_data": callbacks.declare_every_key, "model_outputs": None, "forward_callback": hooks}


def _training(config: Config) -> dict[str, Any]:
    keys: dict[str, Any] = {"drop_last_batch": config.is_true("batch_drop_last")}
    if (amp := config.typed_value("torch_amp_options")) is not None:
        keys["torch_amp"] = _checked(amp, "torch_amp_options", lambda dtype=None: None)
    return keys


def _clipping(config: Config) -> dict[str, Any]:
    if not (norm := config.float("gradient_clip_norm", None)):
        return {}
    if config.float("gradient_clip_global_norm", None) not in (None, norm):
        raise UserError("gradient_clip_norm and gradient_clip_global_norm mean the same, but differ. Remove one.")
    failing = config.int("gradient_clip_norm_invalid_gradient_threshold", None)
    return {
        "gradient_clip_global_norm": norm,
        "num_allowed_consec_invalid_gradient_steps": 2 if failing is None else max(failing - 1, 0),
        "stop_on_nonfinite_train_score": False,  # Such a batch is skipped, and so cannot harm the weights.
    }


def _weights(config: Config) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    optimizer = config.typed_value("optimizer")
    if isinstance(optimizer, Mapping) and not optimizer.keys() & _GROUPING_OPTIONS:
        keys["optimizer"] = {**optimizer, "param_groups_custom": callbacks.one_group}
    if config.is_true("load_ignore_missing_vars"):
        anything = {"load_ignore_missing_vars": {"filename": None, "init_for_train": "always"}}
        keys["preload_from_files"] = {**(config.typed_value("preload_from_files") or {}), **anything}
    return keys


def _chunking(config: Config) -> dict[str, Any]:
    if not (given := config.typed_value("chunking_options")):
        return {}
    options = _checked(given, "chunking_options", lambda chunk_streams, random_chunk_start=False: None)
    with error_context("chunking_options"):
        if options.get("random_chunk_start"):
            raise UserError("random_chunk_start is not supported, as chunks always begin at frame 0. Remove it.")
        if config.typed_value("chunking"):
            raise UserError("The config sets chunking too. Remove one of them.")
        streams = {
            key: _checked(entry, f"The entry {key!r}", lambda size, step=None, min_chunk_size=0: None)
            for key, entry in _checked(options["chunk_streams"], "chunk_streams", lambda **_: None).items()
        }
    sizes = {key: entry["size"] for key, entry in streams.items()}
    steps = {key: entry.get("step") or entry["size"] for key, entry in streams.items()}
    shortest = {key: entry["min_chunk_size"] for key, entry in streams.items() if entry.get("min_chunk_size")}
    return {"chunking": (sizes, steps), "min_chunk_size": shortest or None}


def _checked(options: Any, what: str, signature: Any) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise UserError(f"{what} is {options!r:.80}. Use a dict.")
    check_options(signature, options, what)
    return dict(options)
