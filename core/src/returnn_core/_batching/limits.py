"""Limits on lengths, written as one number for all keys or as a dict for the keys that it names."""

import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from returnn_core._errors import UserError

Limit: TypeAlias = float | Mapping[str, float | None] | None


def check_limit(limit: Any, name: str) -> None:
    for value in limit.values() if isinstance(limit, Mapping) else [limit]:
        if value is not None and (not isinstance(value, numbers.Real) or not float(value) >= 0):
            raise UserError(f"{name} is {limit!r}. Use a positive number, or a dict from data key to such a number.")


def seq_count_limit(max_seqs: Any) -> float:
    return math.inf if max_seqs in (None, -1) else float(max_seqs)


def per_key(limit: Limit, keys: Collection[str]) -> dict[str, float]:
    """The limit of each of `keys` that has one. None and 0 mean no limit."""
    by_key = limit if isinstance(limit, Mapping) else dict.fromkeys(keys, limit)
    return {key: value for key in keys if (value := by_key.get(key))}
