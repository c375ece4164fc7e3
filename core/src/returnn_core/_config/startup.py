"""From a command line to the finished, active config."""

import inspect
from collections.abc import Sequence

from returnn_core._config.config import Config, set_global_config
from returnn_core._config.loading import announce_override, apply_override
from returnn_core._errors import UserError
from returnn_core._files.text import FilePath
from returnn_core._plugins.install_hints import KNOWN_MODULES, install_hint
from returnn_core._plugins.registry import get_registry


def load_config(files: Sequence[FilePath], overrides: Sequence[tuple[str, str]] = ()) -> Config:
    """Load the files into one config, apply the `++key value` pairs and the rewriters, and make it the global one."""
    registry = get_registry()
    registry.set_up_process()
    config = Config()
    set_global_config(config)
    for key, text in overrides:
        announce_override(config, key, text)
    for file in files:
        try:
            config.load_file(file)
        except ModuleNotFoundError as error:
            if error.name not in KNOWN_MODULES:
                raise
            hint = install_hint(KNOWN_MODULES[error.name])
            raise UserError(f"{file} imports {error.name}, which needs {hint}") from None
    for key, text in overrides:
        apply_override(config, key, text)
    _check_startup_callback(config)
    for rewrite in registry.rewriters("config_rewriters"):
        config = rewrite(config)
        set_global_config(config)
    return config


def _check_startup_callback(config: Config) -> None:
    if callback := config.typed_value("startup_callback"):
        try:
            inspect.signature(callback, follow_wrapped=False).bind(config=config)
        except (TypeError, ValueError):
            raise UserError(f"startup_callback is {callback!r:.80}. Use a function with the keyword config.") from None
