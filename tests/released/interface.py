"""Lists the public interface of the installed returnn-core: `python interface.py > interface.txt`.

A line is a name, with its parameters if it can be called.
"""

import argparse
import contextlib
import enum
import importlib
import inspect
import io
from unittest import mock

import returnn_core_compat
from returnn_core import hookspecs
from returnn_core.kit import COMMON_OPTIONS, get_registry

SUBMODULES = {
    "returnn_core": "hookspecs kit testing",
    "returnn_core_frontend": "attention audio bridge decoder.transformer encoder.base encoder.conformer init nested "
    "state tensor_array",
}


def parameters(value):
    """As in a `def`, without annotations. Only plain defaults are spelt out."""
    if isinstance(value, enum.EnumType):  # Its signature is Python's own, and differs between its releases.
        return ""
    try:
        signature = inspect.signature(value)
    except (TypeError, ValueError):
        return ""
    plain = []
    for parameter in signature.parameters.values():
        default = parameter.default
        if default is not parameter.empty and not isinstance(default, bool | int | float | str | None):
            default = ...
        plain.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(plain))


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("returnn")


def with_members(name, value):
    """Each name with its parameters and its origin, which an inherited member shares with others."""
    yield name, parameters(value) if is_ours(value) else "", name
    if isinstance(value, type) and is_ours(value):
        for base in filter(is_ours, value.__mro__):
            for member in vars(base):
                if not member.startswith("_") or member == "__call__":
                    yield f"{name}.{member}", parameters(getattr(value, member)), (base, member)


def python_names():
    packages = [plugin.distribution.replace("-", "_") for plugin in get_registry().plugins]
    modules = [*packages, *(f"{top}.{name}" for top, names in SUBMODULES.items() for name in names.split())]
    for module in map(importlib.import_module, modules):
        for name in getattr(module, "__all__", ()):
            yield from with_members(f"{module.__name__}:{name}", getattr(module, name))


def alias_names(modules):
    returnn_core_compat.install()
    for module in modules:
        imported = importlib.import_module(module)
        for name in dir(imported):
            yield from with_members(f"{module}:{name}", getattr(imported, name))


def flags(command, *action):
    """Those of the parsers that a command, or one of its actions, has built by the time that it prints its help."""

    def of_parser(parser, words):
        for argument in parser._actions:
            yield from (f"{words} {flag}" for flag in argument.option_strings)
            if isinstance(argument, argparse._SubParsersAction):
                for name, below in argument.choices.items():
                    yield from of_parser(below, f"{words} {name}")
            elif argument.dest == "action" and not action:
                for name in argument.choices:
                    yield from flags(command, name)

    with (
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.suppress(SystemExit),
    ):
        get_registry().load("commands", command)([*action, "--help"])
    yield from of_parser(print_help.call_args.args[0], command)


def offers():
    registry = get_registry()
    for name, hook in vars(hookspecs).items():
        if hasattr(hook, "returnn_core_spec"):
            yield f"hook {name}", parameters(hook)
    yield from ((f"key {key}", "") for key in registry.config_keys())
    yield from ((f"option {option}", "") for option in COMMON_OPTIONS)
    for kind in ("datasets", "vocabularies"):
        for name in registry.names(kind):
            yield f"{kind} {name}", parameters(registry.load(kind, name))
    for backend in registry.names("engines"):
        yield from ((f"task {backend} {task}", "") for task in registry.find("engines", backend))
    for command in registry.names("commands"):
        yield from ((f"command {flag}", "") for flag in flags(command))


def interface(alias_modules):
    names = [*python_names(), *alias_names(alias_modules)]
    return {name: signature for name, signature, _ in names} | dict(offers())


if __name__ == "__main__":
    from returnn_core_compat.names import MODULES, PACKAGES

    lines = {name + signature for name, signature in offers()}
    origins = set()
    for name, signature, origin in [*python_names(), *alias_names([*MODULES, *PACKAGES])]:
        if origin not in origins:
            origins.add(origin)
            lines.add(name + signature)
    print(*sorted(lines), sep="\n")
