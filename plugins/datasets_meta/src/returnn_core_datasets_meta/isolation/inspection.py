"""Finding out whether a callback can reach state that it would share with the training step.

That is anything of torch (its generator, default dtype and device, autocast) and the global generators of NumPy and
Python. Watching a few calls would miss a branch that is rarely taken, so the code is read instead.
"""

import dis
import random
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from returnn_core import Config, Dim, Tensor

SharedState = Literal["torch", "generators"]

_TORCH = {"torch", "torchaudio", "torchvision", "returnn_core_frontend"}
_FRONTEND_ALIAS = "returnn.frontend"
# These draw from a global generator only when asked to by name. Reading their code would take long.
_TRUSTED = {"numpy", "scipy", "librosa", "soundfile", "soxr", "h5py", "sentencepiece", *sys.stdlib_module_names}
_GENERATORS = [
    getattr(module, name)
    for module in (random, np.random)
    for name in module.__all__
    if name[0].islower() and name != "default_rng"
]
_GENERATOR_IDS = {id(value) for value in [random, np.random, *_GENERATORS]}
_TORCH_STAND_IN = ModuleType("torch")  # For an import that need not be carried out.
_DATA = (str, bytes, int, float, type(None), np.ndarray, np.generic, Config, Dim, Tensor)
_LIBRARY_FOLDERS = (*site.getsitepackages(), site.getusersitepackages())
_MOST_ITEMS = 100  # Of a container. A larger one holds data.
_MOST_OBJECTS = 20_000


class Global(NamedTuple):
    """A module's variable that some code reads."""

    module: str
    name: str
    value: Any


def shared_state(callback: object) -> SharedState | None:
    """What the callback can reach through its globals, closure, imports and attributes, at any depth."""
    found: SharedState | None = None
    for count, value in enumerate(_reachable(callback), 1):
        if _package(value) in _TORCH:
            return "torch"
        # Where the search gives up, a needless process does less harm than a missed one.
        if id(value) in _GENERATOR_IDS or count == _MOST_OBJECTS:
            found = "generators"
    return found


def has_own_generator(callback: object) -> bool:
    """Whether its results depend on the order of its calls, because it draws from a generator that it keeps."""
    kinds = (np.random.RandomState, np.random.Generator, random.Random)
    return any(issubclass(type(value), kinds) for value in _reachable(callback))


def users_globals(callback: object) -> list[Global]:
    """The variables of users' modules that the callback reads. A config may have set them after the import."""
    found = {}
    for value in _reachable(callback):
        if type(value) is Global:
            file = getattr(sys.modules.get(value.module), "__file__", None)
            if file and not file.startswith(_LIBRARY_FOLDERS):
                found[value.module, value.name] = value
    return list(found.values())


def _reachable(root: object) -> Iterator[Any]:
    seen: dict[int, object] = {}  # Holds the objects, so that no id is used twice.
    waiting = [root]
    while waiting and len(seen) < _MOST_OBJECTS:
        value = waiting.pop()
        if id(value) not in seen and not issubclass(type(value), _DATA):
            seen[id(value)] = value
            yield value
            if _package(value) not in _TORCH and id(value) not in _GENERATOR_IDS:
                waiting.extend(_references(value))


def _package(value: Any) -> str:
    if issubclass(type(value), ModuleType):
        name = value.__name__
    elif issubclass(type(value), type | FunctionType | type(len)):
        name = value.__module__
    else:
        name = type(value).__module__
    return _package_of_module(str(name))


def _package_of_module(name: str) -> str:
    if name.startswith(_FRONTEND_ALIAS):
        return "returnn_core_frontend"
    return name.partition(".")[0]


def _is_trusted(package: str) -> bool:
    return package in _TRUSTED or package == "returnn" or package.startswith("returnn_core")


def _references(value: Any) -> list[Any]:
    kind = type(value)  # Not isinstance, which a proxy may answer by running code.
    if issubclass(kind, dict):
        return list(islice(dict.values(value), _MOST_ITEMS))
    if issubclass(kind, list | tuple | set | frozenset):
        return list(islice(value, _MOST_ITEMS))
    if issubclass(kind, partial):
        return [value.func, value.args, value.keywords]
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is property:
        return [value.fget]
    if kind is FunctionType:
        return _used_by_function(value)
    if issubclass(kind, ModuleType):
        return []
    if issubclass(kind, type):
        if _is_trusted(_package(value)):
            return []
        return [*value.__bases__, *vars(value).values()]
    if _package(value) in _TRUSTED and not callable(value):
        return []
    with suppress(AttributeError):
        return [kind, object.__getattribute__(value, "__dict__")]
    return [kind]


def _used_by_function(function: FunctionType) -> list[Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            variables[name] = cell.cell_contents
    # Not `__module__`, which a decorator copies from the function inside.
    if _is_trusted(str(function.__globals__.get("__name__")).partition(".")[0]):
        return list(variables.values())
    used = _used_by_code(function.__code__, function.__globals__, variables)
    return [function.__defaults__, function.__kwdefaults__, *used]


def _used_by_code(code: CodeType, namespace: dict[str, Any], outer: Mapping[str, Any]) -> Iterator[Any]:
    """The object at the end of each name, such as `np.random.rand`."""
    variables = dict(outer)
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    current: Any = None
    imported: Any = None
    for number, step in enumerate(steps):
        operation, name = step.opname, step.argval
        is_attribute = operation in ("LOAD_ATTR", "LOAD_METHOD")
        if is_attribute and name == "rvs":  # SciPy's distributions draw from NumPy's global generator.
            yield np.random
        if is_attribute and issubclass(type(current), ModuleType) and _package(current) not in _TORCH:
            module, current = current, _attribute(current, name)
            yield from _global(vars(module), name)
            continue
        if operation in ("STORE_FAST", "STORE_DEREF", "STORE_GLOBAL") and current is not None:
            variables[name], current = current, None
        if current is not imported or operation != "IMPORT_FROM":
            yield current
        current = None
        if operation == "IMPORT_NAME":
            current = imported = _import(name, namespace, steps[number - 1].argval, steps[number - 2].argval)
        elif operation == "IMPORT_FROM":
            current = imported if _package(imported) in _TORCH else _attribute(imported, name)
        elif operation == "LOAD_GLOBAL":
            current = variables.get(name, namespace.get(name))
            yield from _global(namespace, name)
        elif "LOAD_FAST" in operation or operation == "LOAD_DEREF":
            # From Python 3.13 on, one instruction may handle two variables.
            current = variables.get(name[-1] if isinstance(name, tuple) else name)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _used_by_code(constant, namespace, variables)


def _global(namespace: dict[str, Any], name: str) -> Iterator[Global]:
    module = str(namespace.get("__name__"))
    if name not in namespace or name.startswith("__") or _is_trusted(module.partition(".")[0]):
        return
    if not issubclass(type(namespace[name]), ModuleType | FunctionType | type):
        yield Global(module, name, namespace[name])


def _attribute(module: Any, name: str) -> Any:
    if _package(module) in _TRUSTED - {"numpy", "random"}:
        return None  # Some of these import a large module on first use.
    with suppress(Exception):  # The callback will meet the same fault, if it gets there.
        return getattr(module, name)


def _import(name: str, namespace: dict[str, Any], names: Any, level: int) -> ModuleType | None:
    package = _package_of_module(name)
    if package in _TORCH:
        return _TORCH_STAND_IN
    if package in ("numpy", "random") or not _is_trusted(package):
        with suppress(Exception):
            return __import__(name, namespace, None, names, level)
    return None
