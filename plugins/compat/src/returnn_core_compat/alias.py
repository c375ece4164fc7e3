"""The import hook behind the name `returnn`.

We ship no directory of that name: pip would mix it with an installed RETURNN, and a checkout on the path would hide it.
The modules are made at run time, and each name in them is imported when it is first used.
"""

import importlib
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from returnn_core import UserError
from returnn_core.kit import install_hint
from returnn_core_compat.names import MODULES, PACKAGES

_KNOWN_MODULES = {name.rsplit(".", depth)[0] for name in (*MODULES, *PACKAGES) for depth in range(name.count(".") + 1)}
_FOR_SPAWNED = os.path.join(os.path.dirname(__file__), "for_spawned")


def install() -> None:
    """Make `import returnn...` resolve to returnn-core, here and in workers. An installed RETURNN is left untouched."""
    loaded = sys.modules.get("returnn")
    from_root = loaded is not None and "__returnn_core_root__" in vars(loaded)
    if loaded is not None and not isinstance(loaded, _AliasModule) and not from_root:
        raise UserError(
            f"RETURNN itself is already imported, from {getattr(loaded, '__file__', '?')}. "
            "Call returnn_core_compat.install() before anything imports returnn."
        )
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    if _FOR_SPAWNED not in sys.path:
        sys.path.insert(1, _FOR_SPAWNED)  # Behind the script's own folder, and before any installed RETURNN.
    if loaded is not None and from_root:
        # One of our stand-ins, such as the package that `make-root` wrote, is being imported, and gives way.
        sys.modules["returnn"] = importlib.util.module_from_spec(ModuleSpec("returnn", _FINDER, is_package=True))
        sys.modules["returnn"].__file__ = loaded.__file__


def _own_name(name: str) -> str | None:
    """What a name at or below one of PACKAGES is called here."""
    for alias, package in PACKAGES.items():
        if f"{name}.".startswith(f"{alias}."):
            return package + name.removeprefix(alias)
    return None


def _missing_plugin(own_name: str) -> str | None:
    package = own_name.partition(":")[0].partition(".")[0]
    return None if importlib.util.find_spec(package) else package.removeprefix("returnn_core_")


def _why_missing(name: str) -> str:
    module, _, attribute = name.rpartition(".")
    own_name = MODULES.get(module, {}).get(attribute) or _own_name(name)
    if own_name and (plugin := _missing_plugin(own_name)):
        return f"{name} needs {install_hint(plugin)}"
    return f"returnn-core does not offer {name}. Its migration page lists the names that it has."


class _AliasModule(ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        name = f"{self.__name__}.{attribute}"
        reference = MODULES.get(self.__name__, {}).get(attribute)
        package = PACKAGES.get(self.__name__)
        if attribute == "__all__":
            return self._available_names()
        if reference and not _missing_plugin(reference):
            value = pkgutil.resolve_name(reference)
        elif name in _KNOWN_MODULES:
            value = importlib.import_module(name)
        elif package and not attribute.startswith("__") and not _missing_plugin(package):
            value = getattr(importlib.import_module(package), attribute)
        else:
            raise AttributeError(_why_missing(name))
        setattr(self, attribute, value)
        return value

    def __dir__(self) -> list[str]:
        return self._available_names()

    def _available_names(self) -> list[str]:
        names = {name for name, reference in MODULES.get(self.__name__, {}).items() if not _missing_plugin(reference)}
        if (package := PACKAGES.get(self.__name__)) and not _missing_plugin(package):
            names.update(importlib.import_module(package).__all__)
        return sorted(names)


class _AliasFinder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "returnn":
            return None
        if name in _KNOWN_MODULES or _is_own_module(_own_name(name)):
            # Each is a package, so that `from returnn.x import missing` also ends up in the error below.
            return ModuleSpec(name, self, is_package=True)
        # Returning None would let the next finder mix in a file of the real RETURNN. Without a `name`, Python passes
        # this error on in place of its own.
        raise ModuleNotFoundError(_why_missing(name))

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _AliasModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "returnn":
            module.__file__ = os.path.join(_FOR_SPAWNED, "returnn.py")  # Set-ups log it.
        elif module.__name__ not in _KNOWN_MODULES:
            sys.modules[module.__name__] = importlib.import_module(_own_name(module.__name__) or "")


def _is_own_module(own_name: str | None) -> bool:
    try:
        return own_name is not None and importlib.util.find_spec(own_name) is not None
    except ModuleNotFoundError:
        return False


_FINDER = _AliasFinder()
