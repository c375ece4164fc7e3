"""`ConfigHotReloader`: takes up edits to the user's code while a large model stays loaded."""

import functools
import importlib
import inspect
import os
import sys
from types import ModuleType
from typing import Any


class ConfigHotReloader:
    """Watches the modules that define the classes and functions in `config`, at any depth of dicts and lists."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = config
        self._changed_at: dict[ModuleType, int] = {}
        _replace_definitions(config, self._watch)

    @property
    def modules(self) -> list[str]:
        return [module.__name__ for module in self._changed_at]

    def any_module_changed(self) -> bool:
        return bool(self._changed())

    def reload_changed_modules(self) -> None:
        """Imports the changed modules again, and puts their new classes and functions into `config`."""
        for module in self._changed():
            importlib.reload(module)
            self._changed_at[module] = _time_of_change(module)
        self.config.update(_replace_definitions(self.config, self._newest))

    def user_interaction(self) -> None:
        """Waits until the user has edited a module, then reloads."""
        while not self.any_module_changed():
            input(f"Edit one of {', '.join(self.modules)}, then press Enter: ")
        self.reload_changed_modules()

    def _changed(self) -> list[ModuleType]:
        return [module for module, time in self._changed_at.items() if _time_of_change(module) != time]

    def _watch(self, definition: Any) -> Any:
        module = sys.modules.get(definition.__module__)
        has_file = module is not None and os.path.isfile(getattr(module, "__file__", None) or "")
        if module is not None and has_file and module.__spec__ is not None:
            self._changed_at[module] = _time_of_change(module)
        return definition

    def _newest(self, definition: Any) -> Any:
        module = sys.modules.get(definition.__module__)
        if module not in self._changed_at or "<" in definition.__qualname__:  # A lambda or local has no path.
            return definition
        return functools.reduce(getattr, definition.__qualname__.split("."), module)


def _time_of_change(module: ModuleType) -> int:
    return os.stat(inspect.getfile(module)).st_mtime_ns


def _replace_definitions(value: Any, replace: Any) -> Any:
    if inspect.isclass(value) or inspect.isfunction(value):
        return replace(value)
    if type(value) is dict:
        return {key: _replace_definitions(item, replace) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_replace_definitions(item, replace) for item in value)
    if isinstance(value, functools.partial):
        function, args, keywords = _replace_definitions((value.func, value.args, value.keywords), replace)
        return functools.partial(function, *args, **keywords)
    return value
