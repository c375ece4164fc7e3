"""`State`: what a module carries from one step to the next."""

from collections.abc import Iterable
from typing import Any

__all__ = ["State"]


class State(dict[str, Any]):
    """A dict with attribute access. `State(tensor)` holds that tensor as `state`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if len(args) == 1 and not isinstance(args[0], Iterable):
            args = ({"state": args[0]},)
        super().__init__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"This {type(self).__name__} has no {name!r}, only {list(self)}.") from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __repr__(self) -> str:
        return f"{type(self).__name__}({super().__repr__()})"
