"""`saved_state`: objects of the config that are saved with a training, and restored when it resumes."""

from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from returnn_core import UserError
from returnn_core_training.observers.interface import Observer

_SCALARS = (type(None), bool, int, float, str, bytes)


class SavedObject(Observer):
    """One entry of `saved_state`. A dict or a list is refilled, as the config's functions hold on to it."""

    def __init__(self, kept: Any) -> None:
        self._kept = kept

    def state_dict(self) -> Any:
        if isinstance(self._kept, dict):
            return dict(self._kept)
        if isinstance(self._kept, list):
            return list(self._kept)
        return self._kept.state_dict()

    def load_state_dict(self, state: Any) -> None:
        if isinstance(self._kept, dict):
            self._kept.clear()
            self._kept.update(state)
        elif isinstance(self._kept, list):
            self._kept[:] = state
        else:
            self._kept.load_state_dict(state)


def require_plain_data(value: Any, place: str) -> None:
    """Refuses what a checkpoint could not give back, as reading one executes nothing."""
    if type(value) in (dict, OrderedDict, Counter):
        _require_plain_entries(value, place)
    elif type(value) in (list, tuple, set):
        for index, item in enumerate(value):
            require_plain_data(item, f"{place}[{index}]")
    elif getattr(value, "grad_fn", None) is not None:
        raise UserError(f"{place} is part of a step's graph, which cannot be saved. Keep its detach() or item().")
    elif type(value) not in _SCALARS and not _is_array(value):
        raise UserError(
            f"{place} is of the type {type(value).__name__}, which cannot be restored from a checkpoint. "
            "Use numbers, text, tensors and NumPy arrays of numbers, in plain dicts, lists, tuples and sets."
        )


def _require_plain_entries(entries: Mapping[Any, Any], place: str) -> None:
    for key, item in entries.items():
        require_plain_data(key, f"A key of {place}")
        require_plain_data(item, f"{place}[{key!r}]")


def _is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return hasattr(value, "__dlpack__")  # The engine's tensors.
