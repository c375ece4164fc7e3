"""The import hook behind the name `returnn`.

We ship no directory of that name: pip would mix it with an installed RETURNN, and a checkout on the path would hide it.
The modules are made at run time from the tables in `names`, and each name is imported when it is first used.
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
from returnn_core_compat import config_pickling, identity
from returnn_core_compat.names import MODULES, OLD_MODULES, PACKAGES, REFUSED, VARIABLES

_FOR_SPAWNED = os.path.join(os.path.dirname(__file__), "for_spawned")
_LISTED = (*MODULES, *PACKAGES, *OLD_MODULES, *(name.rpartition(".")[0] for name in REFUSED))
_LISTED_WITH_PARENTS = {name.rsplit(".", depth)[0] for name in _LISTED for depth in range(name.count(".") + 1)}


def install() -> None:
    """Make `import returnn...` resolve to returnn-core, here and in workers. An installed RETURNN is left untouched."""
    loaded = sys.modules.get("returnn")
    from_root = loaded is not None and "__returnn_core_root__" in vars(loaded)
    if loaded is not None and not isinstance(loaded, _AliasModule) and not from_root:
        raise UserError(
            f"RETURNN itself is already imported, from {getattr(loaded, '__file__', '?')}. "
            "Call returnn_core_compat.install() before anything imports returnn."
        )
    config_pickling.register()
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    if _FOR_SPAWNED not in sys.path:
        sys.path.insert(1, _FOR_SPAWNED)  # Behind the script's own folder, and before any installed RETURNN.
    if loaded is not None and from_root:
        # One of our stand-ins, such as the package that `make-root` wrote, is being imported, and gives way.
        package = importlib.util.module_from_spec(ModuleSpec("returnn", _FINDER, is_package=True))
        sys.modules["returnn"] = package
        _FINDER.exec_module(package)
        package.__file__ = loaded.__file__


def _own_name(name: str) -> str | None:
    """What a name at or below one of PACKAGES is called here."""
    for alias, package in PACKAGES.items():
        if f"{name}.".startswith(f"{alias}."):
            return package + name.removeprefix(alias)
    return None


def _own_module(name: str) -> str | None:
    """The module of ours that stands behind this one as a whole."""
    own_name = _own_name(name)
    try:
        if own_name is not None and importlib.util.find_spec(own_name) is not None:
            return own_name
    except ModuleNotFoundError:
        pass
    return None


def _missing_plugin(own_name: str) -> str | None:
    package = own_name.partition(":")[0].partition(".")[0]
    if importlib.util.find_spec(package):
        return None
    return package.removeprefix("returnn_core_")


def _why_missing(name: str) -> str:
    if name in REFUSED:
        return f"returnn-core does not offer {name}. {REFUSED[name]}"
    module, _, attribute = name.rpartition(".")
    own_name = MODULES.get(module, {}).get(attribute) or _own_name(name)
    plugin = own_name and _missing_plugin(own_name)
    if plugin:
        return f"{name} needs {install_hint(plugin)}"
    return f"returnn-core does not offer {name}. Its page on compatibility lists the names that it has."


def _resolve(reference: str, name: str) -> Any:
    try:
        return pkgutil.resolve_name(reference)
    except ModuleNotFoundError as error:
        if error.name is None or not error.name.startswith("returnn_core_"):
            raise
        plugin = error.name.partition(".")[0].removeprefix("returnn_core_")  # Our module builds on it.
        raise ModuleNotFoundError(f"{name} needs {install_hint(plugin)}") from None


def _look_up(module: str, attribute: str) -> Any:
    name = f"{module}.{attribute}"
    reference = MODULES.get(module, {}).get(attribute)
    if reference and not _missing_plugin(reference):
        return _resolve(reference, name)
    if name in _LISTED_WITH_PARENTS:
        return importlib.import_module(name)
    own_module = None if attribute.startswith("__") else _own_module(module)
    if own_module is None:
        raise AttributeError(_why_missing(name))
    value = getattr(importlib.import_module(own_module), attribute)
    if isinstance(value, ModuleType) and value.__name__ == _own_name(name):
        return importlib.import_module(name)
    return value


def _public_names(module: str) -> list[str]:
    names = {name for name, reference in MODULES.get(module, {}).items() if not _missing_plugin(reference)}
    own_module = _own_module(module)
    if own_module:
        names.update(getattr(importlib.import_module(own_module), "__all__", ()))
    return sorted(names)


class _AliasModule(ModuleType):
    def __getattr__(self, attribute: str) -> Any:
        if attribute == "__all__":
            return _public_names(self.__name__)
        value = _look_up(self.__name__, attribute)
        reference = MODULES.get(self.__name__, {}).get(attribute, "")
        identity.adopt_what_is_loaded({reference: value})
        if f"{self.__name__}.{attribute}" not in VARIABLES:
            vars(self)[attribute] = value
        return value

    def __setattr__(self, attribute: str, value: Any) -> None:
        reference = MODULES.get(self.__name__, {}).get(attribute)
        if reference and isinstance(value, _AliasModule):
            return  # An imported submodule would hide the function of the same name.
        if reference and f"{self.__name__}.{attribute}" in VARIABLES:
            holder, _, variable = reference.partition(":")
            setattr(importlib.import_module(holder), variable, value)
            return
        super().__setattr__(attribute, value)
        if attribute.startswith("__") or isinstance(value, _AliasModule) or self.__name__ == "returnn.frontend":
            return
        own_module = _own_module(self.__name__)
        if own_module:
            setattr(importlib.import_module(own_module), attribute, value)  # So that its other classes see a patch.

    def __dir__(self) -> list[str]:
        return _public_names(self.__name__)


class _AliasFinder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "returnn":
            return None
        if name in _LISTED_WITH_PARENTS or _own_module(name):
            # Each is a package, so that `from returnn.x import missing` also ends up in the error below.
            return ModuleSpec(name, self, is_package=True)
        # Returning None would let the next finder mix in a file of the real RETURNN. Without a `name`, Python passes
        # this error on in place of its own.
        raise ModuleNotFoundError(_why_missing(name))

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _AliasModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name in OLD_MODULES:
            sys.modules[name] = importlib.import_module(OLD_MODULES[name])
            return
        # Set-ups log the package's file. The others do not exist, so that `inspect` asks `get_source`.
        module.__file__ = os.path.join(_FOR_SPAWNED, *name.split(".")) + ".py"
        if name == "returnn":
            identity.adopt_what_is_loaded()

    def get_source(self, name: str) -> str:
        return identity.source_of(name)


_FINDER = _AliasFinder()
