"""Config files and `++key value` pairs."""

from __future__ import annotations

import ast
import importlib
import json
import os
import re
import sys
import types
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from returnn_core._errors import UserError
from returnn_core._files.text import FilePath, read_text
from returnn_core._logs import log

if TYPE_CHECKING:
    from returnn_core._config.config import Config

MODULE_NAME = "__returnn_config__"

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+")|//[^\n]*|/\*.*?\*/', re.S)
_config_folders: list[str] = []  # Those that we have put on sys.path.


def load_file(config: Config, file: FilePath | TextIO) -> None:
    if isinstance(file, str | os.PathLike):
        text, name = read_text(file), os.fspath(file)
        config.files.append(name)
        _allow_imports_beside(name)
    else:
        text, name = file.read().removeprefix("\ufeff"), "<config text>"
    if name.endswith(".py") and Path(name).with_name("__init__.py").exists() and Path(name).stem.isidentifier():
        _import_from_package(config, Path(name).absolute())
    elif name.endswith(".py") or text.lstrip().startswith("#!"):
        _execute(config, text, name)
    elif text.lstrip().startswith("{"):
        config.update(parse_json(text, name))
    else:
        _read_key_value_lines(config, text, name)


def parse_json(text: str, name: str) -> Any:
    """JSON that may have `//` and `/* */` comments. Errors cite `name`."""
    # A comment leaves its line ends, so that an error names the right line.
    plain = _STRING_OR_COMMENT.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)
    try:
        return json.loads(plain)
    except json.JSONDecodeError as error:
        raise UserError(f"{name}, line {error.lineno}: invalid JSON ({error.msg}). Correct it.") from None


def _allow_imports_beside(file: str) -> None:
    folder = os.path.dirname(os.path.abspath(file))
    if folder not in sys.path:
        sys.path.append(folder)  # Last, so that a file there hides no library.
        _config_folders.append(folder)


def forget_config_imports() -> None:
    """Let the next config import its own `model.py`, where an earlier one in this process had such a file too."""
    while _config_folders:
        folder = _config_folders.pop()
        sys.path[:] = [entry for entry in sys.path if entry != folder]
        for name, module in list(sys.modules.items()):
            own = os.path.join(folder, name.partition(".")[0])
            file = getattr(module, "__dict__", {}).get("__file__") or ""
            if name != "__main__" and file.startswith((own + ".py", own + os.sep)):
                del sys.modules[name]


def _execute(config: Config, text: str, name: str) -> None:
    config.typed_dict.update(vars(types.ModuleType(MODULE_NAME)), config=config, __file__=name)
    if re.search(r"\bnp\.", text):  # Generated configs hold NumPy 2's `np.float64(0.1)` without the import.
        config.typed_dict.setdefault("np", np)
    sys.modules[MODULE_NAME] = config.module  # dataclasses, pickle and inspect look a class's module up here.
    exec(compile(text, name, "exec", dont_inherit=True), config.typed_dict)


def _import_from_package(config: Config, path: Path) -> None:
    parts, root = [path.stem], path.parent
    while (root / "__init__.py").exists():
        parts.insert(0, root.name)
        root = root.parent
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    module = importlib.import_module(".".join(parts))
    config.typed_dict.update({key: value for key, value in vars(module).items() if not key.startswith("__")})


def _read_key_value_lines(config: Config, text: str, name: str) -> None:
    for number, line in enumerate(text.split("\n"), 1):
        match line.partition("#")[0].split(maxsplit=1):
            case []:
                pass
            case [key, value] if key.isidentifier() and key not in ("import", "from") and not value.startswith("="):
                _set_from_text(config, key, value.strip())
            case _:
                raise UserError(
                    f"{name}, line {number}: expected `key value`. "
                    "If this config is Python, make `#!rnn.py` its first line or end its name in .py."
                )


def announce_override(config: Config, key: str, text: str) -> None:
    """Let the files read a `++key value` pair while they load, without making it one of their globals."""
    config.texts[key] = (text, _literal_or_text(text))


def apply_override(config: Config, key: str, text: str) -> None:
    """Let a `++key value` pair win over the files. What the key holds decides how the text is read."""
    if key not in config.typed_dict or config.typed_dict[key] is config.texts.get(key, ("", ...))[1]:
        _set_from_text(config, key, text)
    elif isinstance(config.typed_dict[key], str):
        config.set(key, text)
    else:
        config.set(key, _evaluate(config, key, text))


def _set_from_text(config: Config, key: str, text: str) -> None:
    announce_override(config, key, text)
    config.typed_dict[key] = config.texts[key][1]


def _literal_or_text(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError):
        return text


def _evaluate(config: Config, key: str, text: str) -> Any:
    current = config.typed_dict[key]
    if text.lower() in ("true", "false"):
        return _literal_or_text(text)
    try:
        with warnings.catch_warnings(action="ignore"):
            return eval(text, config.typed_dict)
    except Exception as error:
        if os.path.exists(text.partition(",")[0]):  # As in `++forward_data new.wav`.
            return text
        # A key that holds None gives no hint of its type, and `++load model.pt` clearly means the text.
        if not isinstance(error, SyntaxError) and current is not None:
            raise UserError(
                f"++{key} {text}: {error}. The config holds a {type(current).__name__} there, so the value is read "
                "as a Python expression. Correct it, or put text in quotes."
            ) from None
    log.warning("++%s %s is not a Python expression, so it is taken as text.", key, text)
    return text
