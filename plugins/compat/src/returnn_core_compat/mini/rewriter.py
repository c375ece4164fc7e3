"""The config rewriter: recognises the dialect, and says the same in the engine's keys."""

import copy
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from returnn_core import Config, UserError
from returnn_core.kit import check_options, error_context
from returnn_core_compat.mini import callbacks
from returnn_core_compat.mini.datasets import IN_DIALECT
from returnn_core_compat.mini.keys import FORK_RULES, IGNORED_KEYS, KEYS

_GROUPING_OPTIONS = {"param_groups_custom", "weight_decay_modules_blacklist", "weight_decay_custom_include_check"}


def rewrite_mini_config(config: Config) -> Config:
    if not _is_mini(config):
        return config
    # The keys are the globals of the user's functions, which have to go on seeing the user's own values.
    rewritten = copy.copy(config)
    ignored = [key for key in IGNORED_KEYS if config.typed_value(key)]
    for key in IGNORED_KEYS:
        rewritten.typed_dict.pop(key, None)
        rewritten.texts.pop(key, None)
    defaults = FORK_RULES | _task_defaults(config) | _clipping(config)
    rewritten.update({key: value for key, value in defaults.items() if not rewritten.has(key)})
    rewritten.update(_callbacks(config, ignored) | _weights(config) | _chunking(config))
    rewritten.update({IN_DIALECT: True, "gradient_clip_norm": None})
    if _is_forward(config) and config.typed_value("forward") is not None:
        rewritten.set("forward_data", config.typed_value("forward"))
    return rewritten


def _is_forward(config: Config) -> bool:
    return config.value("task", "train") == "forward"


def _is_mini(config: Config) -> bool:
    """The task's step decides. One that hides its parameters leaves it to the keys."""
    steps = [config.typed_value("train_step"), config.typed_value("forward_step")]
    if _is_forward(config):
        steps.reverse()
    step = next(filter(callable, steps), None)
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


def _if_function(config: Config, key: str) -> Any:
    """For a name that the fork does not know, which may hold anything of the user's."""
    value = config.typed_value(key)
    return value if callable(value) else None


def _callbacks(config: Config, ignored: list[str]) -> dict[str, Any]:
    hooks = callbacks.ForwardHooks(_function(config, "forward_init_hook"), _function(config, "forward_finish_hook"))
    keys: dict[str, Any] = {
        "startup_callback": partial(callbacks.announce, ignored, _if_function(config, "startup_callback")),
        "epoch_start": partial(callbacks.epoch_start, _if_function(config, "epoch_start")),
        "extern_data": callbacks.declare_every_key,
        "model_outputs": None,
        "forward_callback": hooks,
    }
    if _function(config, "get_model"):
        keys["get_model"] = partial(callbacks.get_model, config.typed_value("get_model"))
    for key in ("train_step", "forward_step"):
        if _function(config, key):
            keys[key] = partial(callbacks.step, config.typed_value(key))
    return keys


def _task_defaults(config: Config) -> dict[str, Any]:
    if _is_forward(config):
        return {"forward_data": callbacks.no_forward_set, "sort_dataset": False, "allow_skipping_seqs_in_forward": True}
    keys: dict[str, Any] = {
        "drop_last_batch": config.is_true("batch_drop_last"),
        "resume_without_optimizer": config.is_true("allow_missing_optimizer_checkpoint"),
    }
    amp = config.typed_value("torch_amp_options")
    if amp is not None:
        keys["torch_amp"] = _checked(amp, "torch_amp_options", lambda dtype=None: None)
    return keys


def _clipping(config: Config) -> dict[str, Any]:
    norm = config.float("gradient_clip_norm", None)
    if not norm:
        return {}
    first_failing = config.int("gradient_clip_norm_invalid_gradient_threshold", None)
    if first_failing is None:
        first_failing = 3
    return {
        "gradient_clip_global_norm": norm,
        "num_allowed_consec_invalid_gradient_steps": max(first_failing - 1, 0),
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
    given = config.typed_value("chunking_options")
    if not given:
        return {}
    options = _checked(given, "chunking_options", lambda chunk_streams, random_chunk_start=False: None)
    sizes, steps, shortest = {}, {}, {}
    with error_context("chunking_options"):
        for key, entry in _checked(options["chunk_streams"], "chunk_streams", lambda **_: None).items():
            _checked(entry, f"The entry {key!r}", lambda size, step=None, min_chunk_size=0: None)
            sizes[key] = entry["size"]
            steps[key] = entry.get("step") or entry["size"]
            if entry.get("min_chunk_size"):
                shortest[key] = entry["min_chunk_size"]
    return {
        "chunking": (sizes, steps),
        "min_chunk_size": shortest or None,
        "random_chunk_start": bool(options.get("random_chunk_start")),
    }


def _checked(options: Any, what: str, signature: Any) -> dict[str, Any]:
    if not isinstance(options, Mapping):
        raise UserError(f"{what} is {options!r:.80}. Use a dict.")
    check_options(signature, options, what)
    return dict(options)
