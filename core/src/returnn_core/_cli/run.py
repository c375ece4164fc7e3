"""`returnn-core run`: load a config and hand it to the engine that it names."""

import os
from importlib import metadata

from returnn_core._cli.arguments import command_parser, parse_with_overrides
from returnn_core._config.config import Config
from returnn_core._config.startup import load_config
from returnn_core._config.typos import misspelt_keys
from returnn_core._errors import UserError, suggest
from returnn_core._importing import importing_much
from returnn_core._logs import log, start_log
from returnn_core._plugins.registry import get_registry

_FLAG_KEYS = {
    "task": "task",
    "load": "load",
    "device": "device",
    "num_epochs": "num_epochs",
    "verbose": "log_verbosity",
}


def main(arguments: list[str]) -> int | None:
    parser = command_parser(
        "run",
        "Run the task of a config. Several files load in order into one config.\n"
        "Any number of `++key value` pairs may follow; they win over the files.",
        "config.py ++task forward ++load models/epoch.012.pt",
    )
    parser.add_argument("files", nargs="*", metavar="CONFIG")
    parser.add_argument("--config", action="append", default=[], help="one more config file")
    parser.add_argument("--version", action="version", version=f"returnn-core {metadata.version('returnn-core')}")
    for flag, key in _FLAG_KEYS.items():
        parser.add_argument(f"--{flag}", metavar="VALUE", help=f"the same as ++{key} VALUE")
    options, overrides = parse_with_overrides(parser, arguments)
    if not (files := options.files + options.config):
        parser.error("name a config file")
    flags = [(key, text) for flag, key in _FLAG_KEYS.items() if (text := getattr(options, flag)) is not None]

    start_log()
    with importing_much():
        config = load_config(files, flags + overrides)
    start_log(_log_files(config), config.int("log_verbosity", 3) or 0)
    for key, known in misspelt_keys(config).items():
        log.warning("Nothing reads the config key %r. Did you mean %r?", key, known)
    if callback := config.typed_value("startup_callback"):
        callback(config=config)
    return _run_task(config)


def _log_files(config: Config) -> list[str]:
    if not all(isinstance(file, str | os.PathLike) for file in config.list("log")):
        raise UserError(f"The config key 'log' is {config.typed_value('log')!r:.80}. Use a list of file names.")
    return [os.fspath(file) for file in config.list("log")]


def _run_task(config: Config) -> int | None:
    task = config.value("task", "train")
    if task == "nop":
        return None
    if task.startswith("config:"):
        _call_config_function(config, task.removeprefix("config:"))
        return None
    backend = _backend(config)
    tasks = get_registry().find("engines", backend)
    if task not in tasks:
        raise UserError(f"The backend {backend!r} has no task {task!r}. {suggest(task, tasks)}")
    status: int | None = get_registry().load("engines", backend, task)(config)
    return status


def _call_config_function(config: Config, name: str) -> None:
    functions = {key: value for key, value in config.typed_dict.items() if callable(value)}
    if name not in functions:
        raise UserError(f"The task is 'config:{name}', but the config has no such function. {suggest(name, functions)}")
    functions[name]()


def _backend(config: Config) -> str:
    backend = config.value("backend", "")
    if backend in get_registry().names("engines"):
        return backend
    files = ", ".join(config.files)
    if backend.startswith("tensorflow") or (not backend and any(map(config.has, ("network", "get_network")))):
        raise UserError(f"{files} is a TensorFlow config, and no installed plugin has an engine for those.")
    if not backend:
        raise UserError(f'{files} names no backend. Add the line: backend = "torch"')
    return backend
