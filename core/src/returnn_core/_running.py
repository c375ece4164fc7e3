"""Running a config's task: what `returnn-core run` and `returnn_core.run` share."""

import os
import signal
from collections.abc import Mapping
from typing import Any

import attrs

from returnn_core._config.config import Config, global_config_ctx
from returnn_core._config.loading import forget_config_imports
from returnn_core._config.startup import call_startup_callback, load_config
from returnn_core._config.typos import misspelt_keys
from returnn_core._errors import UserError, suggest
from returnn_core._files.text import FilePath
from returnn_core._logs import log, own_log, start_log
from returnn_core._plugins.registry import get_registry


@attrs.frozen
class Result:
    """What a task leaves: its model, its scores as `{epoch: {name: value}}`, and the exit status of the command."""

    model: Any = None
    scores: dict[int, dict[str, float]] = attrs.Factory(dict)
    status: int = 0


def run(config: FilePath | Mapping[str, Any], /, **overrides: Any) -> Result:
    """Run the task of a config file, or of a dict of config keys, in this process. It can be called again and again.

    The keywords win over the config, as `++key value` does. A mistake raises `UserError`. After saving on a signal, a
    training raises KeyboardInterrupt for Ctrl-C, and SystemExit for any other.
    """
    if not isinstance(config, str | os.PathLike | Mapping):
        raise UserError(f"Expected the name of a config file or a dict of config keys, got {config!r:.80}.")
    forget_config_imports()
    with global_config_ctx(None), own_log():
        if isinstance(config, Mapping):
            loaded = load_config([], updates={**config, **overrides})
        else:
            loaded = load_config([config], defaults=overrides, updates=overrides)
        loaded.overridden = list(overrides)
        loaded.is_run_from_python = True
        result = run_task(loaded)
    if result.status == 128 + signal.SIGINT:
        raise KeyboardInterrupt
    if result.status > 128:
        raise SystemExit(result.status)
    return result


def run_task(config: Config) -> Result:
    """Start the config's log, and hand it to the engine that it names."""
    start_log(_log_files(config), config.int("log_verbosity", 3) or 0)
    for key, known in misspelt_keys(config).items():
        log.warning("Nothing reads the config key %r. Did you mean %r?", key, known)
    call_startup_callback(config)
    backend = find_backend(config)
    task = config.value("task", "train")
    if task.startswith("config:"):
        config.typed_value(task.removeprefix("config:"))()
    if backend is None:
        return Result()
    outcome = get_registry().load("engines", backend, task)(config)
    if isinstance(outcome, Result):
        return outcome
    return Result(status=outcome or 0)


def find_backend(config: Config) -> str | None:
    """The backend that has the config's task, or None if the task needs none. A UserError says if nothing has it."""
    task = config.value("task", "train")
    if task == "nop":
        return None
    if task.startswith("config:"):
        name = task.removeprefix("config:")
        functions = [key for key, value in config.typed_dict.items() if callable(value)]
        if name not in functions:
            raise UserError(f"The task is {task!r}, but the config has no such function. {suggest(name, functions)}")
        return None
    backend = config.value("backend", "")
    if backend not in get_registry().names("engines"):
        files = ", ".join(config.files) or "The config"
        if backend.startswith("tensorflow") or (not backend and any(map(config.has, ("network", "get_network")))):
            raise UserError(f"{files} is a TensorFlow config, and no installed plugin has an engine for those.")
        if not backend:
            raise UserError(f'{files} names no backend. Add the line: backend = "torch"')
    tasks = get_registry().find("engines", backend)
    if task not in tasks:
        raise UserError(f"The backend {backend!r} has no task {task!r}. {suggest(task, tasks)}")
    return backend


def _log_files(config: Config) -> list[str]:
    if not all(isinstance(file, str | os.PathLike) for file in config.list("log")):
        raise UserError(f"The config key 'log' is {config.typed_value('log')!r:.80}. Use a list of file names.")
    return [os.fspath(file) for file in config.list("log")]
