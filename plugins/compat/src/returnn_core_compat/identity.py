"""Gives our classes and functions the module and name that they have in RETURNN.

Job hashes are made from `__module__` and `__qualname__`, and serializers recognise a dim by them. Nothing is renamed
before `returnn` is imported, so a program that does without the alias keeps our own names in its pickles.
"""

import importlib
import inspect
import linecache
import sys
from collections import defaultdict
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from returnn_core_compat.members import MEMBERS
from returnn_core_compat.names import DEFINED

# By RETURNN's module and name: the reference to each object that is not loaded yet.
_waiting = {(module, name): reference for module, names in DEFINED.items() for name, reference in names.items()}

# By RETURNN's module: the file, our name and RETURNN's name of each renamed class.
_classes: defaultdict[str, list[tuple[str, str, str]]] = defaultdict(list)


def adopt_what_is_loaded(fetched: Mapping[str, Any] | None = None) -> None:
    """Renames all that is imported by now, as an object may also be reached through another, such as by `type`.

    `fetched` has values by their reference. A package with lazy exports need not keep them.
    """
    for (module, name), reference in list(_waiting.items()):
        own_module, _, own_name = reference.partition(":")
        value = getattr(sys.modules.get(own_module), "__dict__", {}).get(own_name)
        if fetched and reference in fetched:
            value = fetched[reference]
        # Adopting imports modules, which may come here again.
        if value is not None and _waiting.pop((module, name), ""):
            _adopt(value, module, name)


def _adopt(value: Any, module: str, name: str) -> None:
    has_a_name = inspect.isclass(value) or inspect.isfunction(value)
    if not has_a_name or not value.__module__.startswith("returnn_core"):
        return
    home = importlib.import_module(module)  # Pickle and serializers look for the object there.
    vars(home).setdefault(name, value)
    first_line = vars(value).get("__firstlineno__")  # From Python 3.13 on. Setting `__module__` deletes it.
    if inspect.isclass(value):
        file = inspect.getfile(value)
        _classes[module].append((file, value.__name__, name))
        if first_line:
            earlier_files = takewhile(file.__ne__, _files_of(module))
            first_line += sum(len(linecache.getlines(earlier)) for earlier in earlier_files)
        linecache.cache.pop(str(home.__file__), None)
        for member, definition in MEMBERS.get(f"{module}.{name}", {}).items():
            setattr(value, member, definition)
    value.__module__ = module
    value.__qualname__ = name
    if first_line:
        value.__firstlineno__ = first_line
    if name == "Dim":
        _rename_private_subclasses(value)


def _rename_private_subclasses(cls: type) -> None:
    """A derived dim is a plain `Dim` in RETURNN."""
    subclass: type
    for subclass in cls.__subclasses__():
        if subclass.__module__.startswith("returnn_core"):
            subclass.__module__ = cls.__module__
            subclass.__qualname__ = cls.__qualname__
            _rename_private_subclasses(subclass)


def source_of(module: str) -> str:
    """The files of the classes that now name this module. `inspect.getsource` searches a class in its module."""
    source = "".join(line for file in _files_of(module) for line in linecache.getlines(file))
    for _, own_name, name in _classes[module]:
        for ending in "(:":
            source = source.replace(f"\nclass {own_name}{ending}", f"\nclass {name}{ending}")
    return source


def _files_of(module: str) -> list[str]:
    return list(dict.fromkeys(file for file, _, _ in _classes[module]))
