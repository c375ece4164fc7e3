"""From a command line to the finished, active config."""

from collections.abc import Mapping, Sequence
from typing import Any

from returnn_core._callbacks import check_callback
from returnn_core._config.config import Config, set_global_config
from returnn_core._config.loading import announce_override, apply_override
from returnn_core._errors import UserError
from returnn_core._files.text import FilePath
from returnn_core._plugins.install_hints import KNOWN_MODULES, install_hint
from returnn_core._plugins.registry import get_registry


def load_config(
    files: Sequence[FilePath],
    overrides: Sequence[tuple[str, str]] = (),
    *,
    defaults: Mapping[str, Any] | None = None,
    updates: Mapping[str, Any] | None = None,
) -> Config:
    """Load the files into one config, apply the `++key value` pairs and the rewriters, and make it the global one.

    The files see `defaults` and may replace them. `updates` win over the files, and the pairs over those.
    """
    registry = get_registry()
    registry.set_up_process()
    config = Config(defaults)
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
    config.update(updates or {})
    for key, text in overrides:
        apply_override(config, key, text)
    if config.typed_value("startup_callback"):
        check_callback(config.typed_value("startup_callback"), "startup_callback", ["config"], needs_kwargs=False)
    for rewrite in registry.rewriters("config_rewriters"):
        config = rewrite(config)
        set_global_config(config)
    config.overridden = [key for key, _ in overrides]
    return config


def start_config(files: Sequence[FilePath], overrides: Sequence[tuple[str, str]] = ()) -> Config:
    """`load_config`, then the config's `startup_callback`. This is how a command begins that uses a config."""
    config = load_config(files, overrides)
    call_startup_callback(config)
    return config


def call_startup_callback(config: Config) -> None:
    callback = config.typed_value("startup_callback")
    if callback:
        callback(config=config)
