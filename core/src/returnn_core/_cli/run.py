"""`returnn-core run`: load a config and hand it to the engine that it names."""

from importlib import metadata

from returnn_core._cli.arguments import command_parser, parse_with_overrides
from returnn_core._config.startup import load_config
from returnn_core._importing import importing_much
from returnn_core._logs import start_log
from returnn_core._running import run_task

_FLAG_KEYS = {
    "task": "task",
    "load": "load",
    "device": "device",
    "num_epochs": "num_epochs",
    "verbose": "log_verbosity",
}


def main(arguments: list[str]) -> int:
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
    files = options.files + options.config
    if not files:
        parser.error("name a config file")
    flags = [(key, vars(options)[flag]) for flag, key in _FLAG_KEYS.items() if vars(options)[flag] is not None]

    start_log()
    with importing_much():
        config = load_config(files, flags + overrides)
    return run_task(config).status
