"""Config keys that look like misspellings of keys that a plugin reads."""

import types

from returnn_core._config.config import Config
from returnn_core._errors import nearest
from returnn_core._plugins.registry import get_registry


def misspelt_keys(config: Config) -> dict[str, str]:
    """Each suspicious key with the known key that it resembles. If the config sets both, the user means both."""
    known = get_registry().config_keys()
    unset = [key for key in known if not config.has(key)]
    found = {}
    for key, value in config.typed_dict.items():
        if key in known or key.startswith("_") or key.isupper() or _is_code_structure(key, value):
            continue
        if (match := nearest(key, unset, cutoff=0.75)) and _could_be_a_slip(key.lower(), match.lower()):
            found[key] = match
    return found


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
