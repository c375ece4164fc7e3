"""Options that name a sub-module: each takes a class, an instance or a dict from `build_dict`."""

import copy
from collections.abc import Mapping
from typing import Any

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import NotSpecified
from returnn_core_frontend._building import build_from_dict
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._ops.regularisation import dropout, dropout_broadcast_default


def is_given(option: Any) -> bool:
    return option is not None and option is not NotSpecified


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
    return copy.deepcopy(option) if isinstance(option, Module) else build(option, *args, **defaults)


class WithDropout(Module):
    """A block with one rate of dropout."""

    def __init__(self, out_dim: Dim, rate: float) -> None:
        self.out_dim, self.dropout, self.dropout_broadcast = out_dim, rate, dropout_broadcast_default()

    def _drop(self, x: Tensor, features: Dim | None = None) -> Tensor:
        return dropout(x, self.dropout, axis=self.dropout_broadcast and (features or self.out_dim))
