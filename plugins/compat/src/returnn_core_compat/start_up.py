"""`returnn.__main__`: the steps with which a script starts before it opens datasets or builds a model."""

import argparse
import faulthandler
import io
import logging
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from returnn_core import Config, UserError, get_global_config
from returnn_core.kit import FilePath, get_registry, load_config, log, parse_with_overrides
from returnn_core_compat.util import exchook
from returnn_core_compat.util.basic import describe_returnn_version
from returnn_core_compat.util.log import log as classic_log

config: Config | None = None


def init_config(
    config_filename: FilePath | None = None,
    command_line_options: Sequence[str] = (),
    default_config: Mapping[str, Any] | None = None,
    extra_updates: Mapping[str, Any] | None = None,
) -> None:
    """Sets `config` and the global config: the defaults, then the files, the updates, and the command line."""
    global config
    parser = argparse.ArgumentParser()
    parser.add_argument("files", nargs="*", metavar="CONFIG")
    parser.add_argument("--config", action="append", default=[])
    parser.add_argument("--task")
    options, overrides = parse_with_overrides(parser, command_line_options or ())
    if options.task:
        overrides.insert(0, ("task", options.task))
    files = [config_filename] if config_filename else []
    files += options.files + options.config
    config = load_config(files, overrides, defaults=default_config, updates=extra_updates)


def init_log() -> None:
    """Starts the log as the config's `log` and `log_verbosity` say."""
    classic_log.init_by_config(get_global_config())


def init_better_exchook() -> None:
    exchook.install()


def init_faulthandler(sigusr1_chain: bool = False) -> None:
    """Prints all stacks on a crash, and on SIGUSR1."""
    try:
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR1, chain=sigusr1_chain)
    except io.UnsupportedOperation:
        log.warning("Stacks cannot be printed on a crash, as standard error is not a file.")


def init_thread_join_hack() -> None:
    """Has nothing to do: in Python 3, Ctrl-C interrupts the wait for a thread."""


def init_backend_engine(*, config_opts: Mapping[str, Any] | None = None) -> None:
    """Checks that an engine for the config's backend is installed. `config_opts` are keys to set before that."""
    if config_opts is not None:
        init_config(extra_updates=config_opts)
    backend = get_global_config().value("backend", "")
    if not backend:
        raise UserError('The config names no backend. Add the line: backend = "torch"')
    get_registry().find("engines", backend)


def returnn_greeting(
    config_filename: FilePath | None = None, command_line_options: Sequence[str] | None = None
) -> None:
    log.info("%s, with %s", describe_returnn_version(), sys.executable)
    if config_filename:
        log.info("Config: %s", config_filename)
    if command_line_options:
        log.info("Command line: %s", " ".join(command_line_options))


def init(
    config_filename: FilePath | None = None,
    command_line_options: Sequence[str] = (),
    config_updates: Mapping[str, Any] | None = None,
    extra_greeting: str | None = None,
) -> None:
    """Loads the config and starts the log. It opens no dataset and makes no engine."""
    init_better_exchook()
    init_config(config_filename, command_line_options, extra_updates=config_updates)
    init_log()
    if extra_greeting:
        log.info("%s", extra_greeting)
    returnn_greeting(config_filename, command_line_options)
    init_faulthandler()


def finalize(error_occurred: bool = False) -> None:
    """Writes out the log. Datasets close when they are collected."""
    log.log(logging.ERROR if error_occurred else logging.DEBUG, "Quitting")
    for handler in log.handlers:
        handler.flush()


def network_json_from_config(config: Config) -> Any:
    """The config's `network`. Scripts print or convert such TensorFlow networks without running them."""
    if config.typed_value("network") is None:
        raise ValueError("The config has no key 'network'.")
    return config.typed_value("network")
