"""`++key value` pairs that nothing reads. Unlike a global in the file, a pair can only be meant to change something."""

import ast
import sys
import sysconfig
import warnings
from contextlib import suppress
from pathlib import Path

from returnn_core import Config, UserError
from returnn_core.kit import get_registry, misspelt_keys, read_text


def unread_overrides(config: Config) -> list[str]:
    """A warning for each overridden key that nothing reads. Misspelt keys have a warning of their own."""
    if not config.overridden:
        return []
    accounted_for = get_registry().config_keys() | misspelt_keys(config).keys()
    unknown = [key for key in config.overridden if key not in accounted_for]
    if not unknown:
        return []
    nodes = _nodes(config.files)
    read = _names_in_functions(nodes) | _quoted_texts(nodes)
    if not read.issuperset(unknown):
        read |= _quoted_texts(_nodes(_users_modules()))
    return [
        f"The override of {key!r} has no effect: no plugin reads that key, and the config does not once it is "
        f"loaded. Correct the name, or read it in the config with config.typed_value({key!r})."
        for key in unknown
        if key not in read
    ]


def _names_in_functions(nodes: list[ast.AST]) -> set[str]:
    """Only a function sees the new value. The config's top level has run by the time that the override wins."""
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda)]
    return {node.id for function in functions for node in ast.walk(function) if isinstance(node, ast.Name)}


def _quoted_texts(nodes: list[ast.AST]) -> set[str]:
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def _users_modules() -> list[str]:
    """The files of the imported modules that are neither ours nor installed libraries."""
    modules = [module for name, module in list(sys.modules.items()) if not name.startswith("returnn_core")]
    files = [str(getattr(module, "__dict__", {}).get("__file__")) for module in modules]
    return [file for file in files if file.endswith(".py") and not _is_installed(Path(file))]


def _is_installed(file: Path) -> bool:
    """Also outside of the environment, as after `pip install --user`."""
    is_standard = file.is_relative_to(sysconfig.get_path("stdlib"))
    return is_standard or "site-packages" in file.parts or "dist-packages" in file.parts


def _nodes(files: list[str]) -> list[ast.AST]:
    nodes: list[ast.AST] = []
    for file in files:
        with suppress(UserError, SyntaxError), warnings.catch_warnings(action="ignore"):
            text = read_text(file)
            if not text.lstrip().startswith("{"):  # JSON would pass for Python, with every key in quotes.
                nodes += ast.walk(ast.parse(text))
    return nodes
