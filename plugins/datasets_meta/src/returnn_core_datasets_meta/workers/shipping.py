"""Config functions and the global config on their way to a fresh process, which never runs the config file."""

import functools
import io
import marshal
import pickle
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NoReturn

import cloudpickle

from returnn_core import Config, UserError, get_global_config
from returnn_core.kit import set_global_config

_CONFIG_MODULE = "__returnn_config__"


class _Unsent:
    """In place of what cannot leave its process. Only using it is an error."""

    def __init__(self, what: str) -> None:
        self._what = what

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UserError(
            f"{self._what} cannot be used in a worker process. Create it inside the function that needs it."
        )

    __call__ = __bool__ = __iter__ = __getitem__ = __enter__ = __exit__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Config) and _is_the_runs(obj):
            return get_global_config, ()
        if isinstance(obj, CodeType):  # Some releases of cloudpickle drop the file name that tracebacks need.
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, io.IOBase) and not isinstance(obj, io.StringIO | io.BytesIO):
            if obj is sys.stdout or obj is sys.stderr:
                return _standard_stream, ("stdout" if obj is sys.stdout else "stderr",)
            return _Unsent, (f"The open file {getattr(obj, 'name', '')!r}",)
        if isinstance(obj, FunctionType | type):
            module = sys.modules.get(obj.__module__)
            if module is not None and not _is_on_the_path(module.__name__.partition(".")[0]):
                cloudpickle.register_pickle_by_value(module)
        return super().reducer_override(obj)


@functools.cache
def _is_on_the_path(package: str) -> bool:
    """A module that was loaded from a file by hand is not, so a worker could not import it."""
    return package == "__main__" or any(finder.find_spec(package, None) for finder in sys.meta_path)


def _is_the_runs(config: Config) -> bool:
    """The global config, or the one that the files saw before a rewriter replaced it."""
    active = get_global_config(raise_exception=False)
    return active is not None and (config is active or config.module is sys.modules.get(_CONFIG_MODULE))


def _standard_stream(name: str) -> Any:
    return getattr(sys, name)


def pack(value: Any) -> bytes:
    """A pickle that holds the config's functions and classes by value."""
    if _CONFIG_MODULE in sys.modules:
        cloudpickle.register_pickle_by_value(sys.modules[_CONFIG_MODULE])
    buffer = io.BytesIO()
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


def pack_for_workers(value: Any, what: str) -> bytes:
    try:
        return pack(value)
    except Exception as error:  # Users' objects raise almost any type.
        raise UserError(
            f"Cannot send {what} to worker processes: {error}. "
            "Create such objects inside the functions that use them, not as globals of the config."
        ) from None


class _PackedValues(dict[str, Any]):
    """Unpickles each value on first use, so that a worker does not import torch for the sake of the model."""

    def __init__(self, packed: dict[str, bytes]) -> None:
        super().__init__()
        self.packed = packed

    def __missing__(self, key: str) -> Any:
        return self.setdefault(key, pickle.loads(self.packed[key]))

    def __contains__(self, key: object) -> bool:
        return key in self.packed or super().__contains__(key)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.packed, *super().__iter__()]))

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def keys(self) -> Any:
        return dict.fromkeys(self).keys()

    def items(self) -> Any:
        return {key: self[key] for key in self}.items()

    def values(self) -> Any:
        return dict(self.items()).values()


PackedConfig = tuple[dict[str, bytes], dict[str, str], list[str]]  # Values, the texts that some came from, files.


def pack_global_config() -> PackedConfig | None:
    config = get_global_config(raise_exception=False)
    if config is None:
        return None
    values = config.typed_dict
    packed = dict(values.packed) if isinstance(values, _PackedValues) else {}
    for key, value in [*((key, value) for key, (_, value) in config.texts.items()), *dict.items(values)]:
        if key != "__builtins__":
            try:
                packed[key] = pack(value)
            except Exception as error:
                packed[key] = pack(_Unsent(f"The config key {key!r} ({error})"))
    texts = {key: text for key, (text, value) in config.texts.items() if values.get(key, value) is value}
    return packed, texts, config.files


def install_global_config(packed: PackedConfig) -> None:
    values, texts, files = packed
    config = Config()
    config.typed_dict, config.files = _PackedValues(values), files
    config.texts = {key: (text, config.typed_dict[key]) for key, text in texts.items()}
    set_global_config(config)
