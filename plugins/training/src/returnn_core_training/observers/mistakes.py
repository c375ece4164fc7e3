"""Finds the mistakes in a config's observer that would show only after an epoch, or never."""

import difflib
import inspect
from collections.abc import Callable
from typing import Any

from returnn_core import UserError
from returnn_core.kit import log
from returnn_core_training.observers.interface import Observer

_METHODS = {name: method for name, method in vars(Observer).items() if inspect.isfunction(method)}
_LIKENESS = 0.8  # Enough for `epoch_end`, too much for a helper such as `epoch_time`.


def check_observer(given: Any) -> None:
    """Refuses a faulty entry of the key `observers`, which is a class or an object. None of its code runs."""
    kind = given if isinstance(given, type) else type(given)
    if given is kind and not _takes(kind, 0):
        raise UserError(
            f"The observer {kind.__name__} needs arguments. Put an object in observers, as in [{kind.__name__}(...)]."
        )
    own = [name for name, method in _METHODS.items() if inspect.getattr_static(given, name, None) is not method]
    for name in own:
        _check_arguments(kind, name)
    if "state_dict" in own and "load_state_dict" not in own:
        raise UserError(
            f"The observer {kind.__name__} has state_dict but no load_state_dict, so its state would never be "
            "restored. Add load_state_dict(self, state)."
        )
    _warn_of_near_misses(kind, [name for name in _METHODS if name not in own])


def _check_arguments(kind: type, name: str) -> None:
    method = inspect.getattr_static(kind, name, None)
    wanted = list(inspect.signature(_METHODS[name]).parameters)
    if inspect.isfunction(method) and not _takes(method, len(wanted)):
        raise UserError(
            f"The method {name} of the observer {kind.__name__} cannot take its arguments, which come by position. "
            f"Define it as {name}({', '.join(wanted)})."
        )


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    return True


def _warn_of_near_misses(kind: type, unused: list[str]) -> None:
    for name, _ in inspect.getmembers(kind, inspect.isfunction):
        if name in _METHODS or name.startswith("_"):
            continue
        for meant in difflib.get_close_matches(name.removeprefix("on_"), unused, 1, _LIKENESS):
            log.warning(
                "A run never calls the method %s of the observer %s. Did you mean %s?", name, kind.__name__, meant
            )
