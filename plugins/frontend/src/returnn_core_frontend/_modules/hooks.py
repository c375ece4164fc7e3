"""Forward hooks. A class's `__call__` is wrapped only once one of its modules has a hook, so others pay nothing."""

import functools
from collections.abc import Callable
from typing import Any

Hook = Callable[[Any, tuple[Any, ...], dict[str, Any], Any], Any]
HOOKS = "_forward_hooks"  # The attribute in which a module keeps its handles, in the order in which they run.


class HookHandle:
    """What `register_forward_hook` returns."""

    def __init__(self, hook: Hook, handles: list["HookHandle"]) -> None:
        self.hook = hook
        self._handles = handles

    def remove(self) -> None:
        """Takes the hook off its module."""
        if self in self._handles:
            self._handles.remove(self)


def add_hook(module: Any, hook: Hook, prepend: bool) -> HookHandle:
    let_run_hooks(type(module))
    handles = vars(module).setdefault(HOOKS, [])
    handle = HookHandle(hook, handles)
    handles.insert(0 if prepend else len(handles), handle)
    return handle


def let_run_hooks(cls: Any) -> None:
    call = cls.__call__
    if getattr(call, "runs_hooks_of", None) is cls:
        return

    @functools.wraps(call)
    def call_with_hooks(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = call(self, *args, **kwargs)
        if type(self) is cls:  # Not when a subclass calls `super().__call__`.
            for handle in list(vars(self).get(HOOKS, ())):
                result = handle.hook(self, args, kwargs, result)
        return result

    call_with_hooks.runs_hooks_of = cls  # type: ignore[attr-defined]
    cls.__call__ = call_with_hooks
