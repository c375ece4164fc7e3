"""Config keys that look like misspellings of keys that a plugin reads."""

import ast
import difflib
import re
import types
import warnings
from contextlib import suppress

from returnn_core._config.config import Config
from returnn_core._errors import UserError
from returnn_core._files.text import read_text
from returnn_core._plugins.registry import get_registry


def misspelt_keys(config: Config) -> dict[str, str]:
    """Each suspicious key with the known key that it resembles."""
    known = {key.lower(): key for key in get_registry().config_keys()}
    found = {}
    for key, value in config.typed_dict.items():
        if key in known.values() or key.startswith("_") or key.isupper() or _is_code_structure(key, value):
            continue
        close = difflib.get_close_matches(key.lower(), known, cutoff=0.75)
        slips = [known[name] for name in close if _could_be_a_slip(key.lower(), name)]
        if slips:
            match = min(slips, key=lambda name: (_edit_distance(key.lower(), name.lower()), config.has(name)))
            if not (config.has(match) and _means_both(config, key, match)):
                found[key] = match
    return found


def _means_both(config: Config, key: str, known: str) -> bool:
    """Whether `key` is the user's own: a variant such as `batch_sizes` or `batch_size2`, or one that the files read."""
    plural = "" if known.endswith("s") else "s|"
    is_variant = key not in config.texts and re.fullmatch(rf"{re.escape(known)}({plural}_?\d*)", key)
    return bool(is_variant) or any(_reads(file, key) for file in config.files)


def _reads(file: str, key: str) -> bool:
    for node in _nodes(file):
        match node:
            case ast.Name(id=name, ctx=ast.Load()) | ast.Constant(value=name) if name == key:
                return True
    return False


def _nodes(file: str) -> list[ast.AST]:
    """The syntax tree of a Python file. Other configs have none."""
    with suppress(UserError, SyntaxError), warnings.catch_warnings(action="ignore"):
        text = read_text(file)
        if not text.lstrip().startswith("{"):
            return list(ast.walk(ast.parse(text)))
    return []


def _could_be_a_slip(key: str, known: str) -> bool:
    if len(known) <= 5 and (key[0] != known[0] or key.startswith(known)):
        return key == known  # `mask`, `val` and `dev2` are words of their own.
    return _edit_distance(key, known) <= 1 + len(known) // 12


def _is_code_structure(key: str, value: object) -> bool:
    """Modules and classes such as `Model` or `Optimizer` resemble keys by nature."""
    return isinstance(value, types.ModuleType) or (isinstance(value, type) and key[0].isupper())


def _edit_distance(a: str, b: str) -> int:
    """Insertions, deletions, substitutions and swaps of neighbours."""
    rows = [list(range(len(b) + 1))]
    for i in range(1, len(a) + 1):
        row = [i]
        for j in range(1, len(b) + 1):
            cost = min(row[-1] + 1, rows[-1][j] + 1, rows[-1][j - 1] + (a[i - 1] != b[j - 1]))
            if i > 1 and j > 1 and a[i - 1] == b[j - 2] and a[i - 2] == b[j - 1]:
                cost = min(cost, rows[-2][j - 2] + 1)
            row.append(cost)
        rows.append(row)
    return rows[-1][-1]
