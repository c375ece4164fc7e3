"""Options that name a sub-module: each takes a class, an instance or a dict from `build_dict`."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, cast

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import NotSpecified
from returnn_core_frontend._building import build_from_dict
from returnn_core_frontend._modules.module import COMPILED, Module
from returnn_core_frontend._ops.regularisation import dropout, dropout_broadcast_default

Call = TypeVar("Call", bound=Callable[..., Any])


def is_given(option: Any) -> bool:
    return option is not None and option is not NotSpecified


def given_or(option: Any, default: Any) -> Any:
    if is_given(option):
        return option
    return default


def build(option: Any, *args: Any, **defaults: Any) -> Any:
    """An instance is used as it is. A dict's own entries win over `defaults`."""
    defaults = {name: value for name, value in defaults.items() if value is not NotSpecified}
    if isinstance(option, Mapping):
        return build_from_dict({**defaults, **option}, *args)
    if isinstance(option, type):
        return option(*args, **defaults)
    if not callable(option):
        raise UserError(f"{option!r} names no module. Use a class, an instance or a dict from rf.build_dict.")
    return option


def build_own(option: Any, *args: Any, **defaults: Any) -> Any:
    """An instance is copied, for an option that serves several places."""
    if isinstance(option, Module):
        return copy.deepcopy(option)
    return build(option, *args, **defaults)


def build_layers(option: Any, count: int, defaults: Mapping[str, Any]) -> Iterator[Any]:
    """Copies of one layer. They share its dims, and draw initial values of their own."""
    prototype = build(option, **defaults)
    return (copy.deepcopy(prototype) for _ in range(count))


def compilable(call: Call) -> Call:
    """For the `__call__` of a layer that `compile_layers` knows."""

    @functools.wraps(call)
    def dispatch(self: Module, *args: Any, **kwargs: Any) -> Any:
        compiled = vars(self).get(COMPILED)
        if compiled is None:
            return call(self, *args, **kwargs)
        return compiled(call, args, kwargs)

    return cast(Call, dispatch)


class WithDropout(Module):
    """A block with one rate of dropout."""

    def __init__(self, out_dim: Dim, rate: float) -> None:
        self.out_dim, self.dropout, self.dropout_broadcast = out_dim, rate, dropout_broadcast_default()

    def _drop(self, x: Tensor, features: Dim | None = None) -> Tensor:
        return dropout(x, self.dropout, axis=self.dropout_broadcast and (features or self.out_dim))
