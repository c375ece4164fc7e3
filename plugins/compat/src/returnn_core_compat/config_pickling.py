"""Pickling a config as RETURNN's users expect: with its functions, and as the global config of a spawned process."""

import copyreg
import io
import pickle
import sys
from typing import Any

from returnn_core import Config, get_global_config
from returnn_core.kit import set_global_config


def register() -> None:
    copyreg.pickle(Config, _reduce)
    Config.__copy__ = _copy  # type: ignore[attr-defined]


def _copy(config: Config) -> Config:
    """Without this, a shallow copy would go through `_reduce` too."""
    other = Config()
    other.__setstate__(config.__getstate__())
    return other


def _reduce(config: Config) -> tuple[Any, ...]:
    import cloudpickle  # Only now: most runs never pickle their config.

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> str | None:
            """The config's functions may refer to the config itself."""
            return "config" if value is config else None

    # Another process cannot import the module that the config's files ran in.
    module = sys.modules.get(config.module.__dict__.get("__name__", ""))
    if module is not None:
        cloudpickle.register_pickle_by_value(module)
    buffer = io.BytesIO()
    Pickler(buffer).dump(config.__getstate__())
    return _restore, (buffer.getvalue(), config is get_global_config(raise_exception=False))


def _restore(packed: bytes, was_global: bool) -> Config:
    config = Config()

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, _name: str) -> Config:
            return config

    config.__setstate__(Unpickler(io.BytesIO(packed)).load())
    if was_global and get_global_config(raise_exception=False) is None:
        set_global_config(config)
        if "__name__" in config.typed_dict:  # So that functions which were pickled by name are found too.
            sys.modules.setdefault(config.typed_dict["__name__"], config.module)
    return config
