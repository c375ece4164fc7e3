"""`Parameter`: a Tensor that is trained or otherwise saved with the model."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import to_device
from returnn_core_frontend._context import get_default_device, get_default_float_dtype, torch_dtype
from returnn_core_frontend._ops.common import Axes, aligned, as_dims, as_number, choose
from returnn_core_frontend.init import ParamInit

__all__ = ["Parameter", "set_parameter_copy_behavior_ctx"]

_copies_share: ContextVar[bool] = ContextVar("copies_share", default=False)


@contextmanager
def set_parameter_copy_behavior_ctx(mode: str) -> Iterator[None]:
    """What `copy.deepcopy` does with parameters in the block: "share" keeps them, "copy_init" starts them anew."""
    token = _copies_share.set(choose("copy mode", mode, {"copy_init": False, "share": True}))
    try:
        yield
    finally:
        _copies_share.reset(token)


class Parameter(Tensor):
    """Starts at zero. Assigning `initial` (a number, array, Tensor or initialiser) fills it at once."""

    _home: tuple[torch.nn.Module, str] | None = None

    def __init__(
        self,
        dims_or_tensor: Sequence[Dim] | Tensor | None = None,
        dtype: str | None = None,
        *,
        dims: Sequence[Dim] | None = None,
        sparse_dim: Dim | None = None,
        trainable: bool | None = None,
        auxiliary: bool = False,
        non_critical_for_restore: bool = False,
        weight_decay: float | None = 0.0,
        initial: Any = None,
        raw_tensor: Any = None,
        device: str | None = None,
    ) -> None:
        if isinstance(dims_or_tensor, Tensor):
            given = dims_or_tensor
            dims = given.dims
            dtype = dtype or given.dtype
            sparse_dim = sparse_dim or given.sparse_dim
            device = device or given.device
            if initial is None and given.raw_tensor is not None:
                initial = given
        elif dims_or_tensor is not None:
            dims = dims_or_tensor
        if dims is None or not all(isinstance(dim, Dim) and dim.is_static() for dim in dims):
            raise UserError(f"A Parameter cannot have the dims {dims!r}. Give it a list of static Dims.")
        dtype = dtype or ("int32" if sparse_dim else get_default_float_dtype())
        if raw_tensor is None:
            shape = [dim.get_dim_value() for dim in dims]
            raw_tensor = torch.zeros(shape, dtype=torch_dtype(dtype), device=device or get_default_device())
        if not isinstance(raw_tensor, torch.nn.Parameter):
            raw_tensor = torch.nn.Parameter(raw_tensor, requires_grad=False)
        super().__init__("parameter", dims, dtype, sparse_dim=sparse_dim, raw_tensor=raw_tensor)
        self._auxiliary = auxiliary
        self.non_critical_for_restore = non_critical_for_restore
        self.weight_decay = weight_decay
        self.trainable = trainable
        self.initial = initial

    @property
    def raw_tensor(self) -> Any:
        if self._home is None:
            return self._raw
        module, name = self._home
        raw: Any = module._parameters.get(name)
        if raw is None:
            raw = module._buffers.get(name)
        if raw is None:
            return getattr(module, name)
        return raw

    @raw_tensor.setter
    def raw_tensor(self, raw: Any) -> None:
        if self._home is None:
            self._raw = raw
            return
        module, name = self._home
        if name not in module._parameters:
            module._buffers[name] = raw
        elif isinstance(raw, torch.nn.Parameter):
            module._parameters[name] = raw
        else:
            module._parameters[name] = torch.nn.Parameter(raw, requires_grad=self.raw_tensor.requires_grad)

    def _live_in(self, module: torch.nn.Module, name: str) -> None:
        """From now on the raw tensor is whatever that torch module holds under the name."""
        self._home, self._raw = (module, name), None

    @property
    def trainable(self) -> bool | None:
        """None means: if it is a float and not auxiliary."""
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool | None) -> None:
        self._trainable = trainable
        if trainable is None:
            trainable = not self._auxiliary and self.raw_tensor.is_floating_point()
        self.raw_tensor.requires_grad_(trainable)

    @property
    def auxiliary(self) -> bool:
        """Whether it is state that is saved but not trained, such as a running mean."""
        return self._auxiliary

    @auxiliary.setter
    def auxiliary(self, auxiliary: bool) -> None:
        self._auxiliary, self.trainable = auxiliary, self._trainable

    @property
    def initial(self) -> Any:
        return self._initial

    @initial.setter
    def initial(self, initial: Any) -> None:
        self._initial = initial
        if isinstance(initial, ParamInit):
            initial = initial(dims=self.dims, dtype=self.dtype)
        if initial is not None:
            self.assign(initial)

    def _values(self, value: Any, dims: tuple[Dim, ...]) -> Any:
        values = torch.as_tensor(aligned(value, dims), dtype=self.raw_tensor.dtype)
        return to_device(values.detach(), self.raw_tensor.device)

    def assign(self, value: Any) -> None:
        """Overwrites the values in place, without gradient."""
        self.raw_tensor.detach().copy_(self._values(value, self.dims))

    def assign_add(self, value: Any) -> None:
        """Adds to the values in place, without gradient."""
        self.raw_tensor.detach().add_(self._values(value, self.dims))

    def assign_key(self, axis: Axes, key: Any, key_dim: Any, value: Any) -> None:
        """Overwrites the part that `key` names along `axis`: a position, a slice, or a Tensor of positions.

        `key_dim` is the dim of `value` that stands for that part, or None for a position. All three may be lists.
        """
        if isinstance(axis, Dim):
            keys, key_dims = [key], [key_dim]
        else:
            keys, key_dims = key, key_dim or [None] * len(key)
        index: list[Any] = [slice(None)] * len(self.dims)
        dims: list[Dim | None] = list(self.dims)
        for place, own, dim in zip(self.get_axes_from_description(as_dims(axis)), keys, key_dims, strict=True):
            index[place], dims[place] = self._raw_key(own), dim
        self.raw_tensor.detach()[tuple(index)] = self._values(value, tuple(dim for dim in dims if dim is not None))

    def _raw_key(self, key: Any) -> Any:
        if isinstance(key, slice):
            return slice(*(as_number(bound, "A bound of the slice") for bound in (key.start, key.stop, key.step)))
        if isinstance(key, Tensor) and key.dims:
            return to_device(key.raw_tensor, self.raw_tensor.device).long()
        return as_number(key, "key")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_home": None, "_raw": self.raw_tensor}

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        """It starts from `initial` again, so an initialiser draws new values."""
        if _copies_share.get():
            return self
        duplicate = copy.copy(self)
        if self._home is not None and vars(self._home[0]).get(self._home[1]) is self and id(self._home[0]) in memo:
            # It is part of a torch module's copy, which has the values.
            duplicate._live_in(memo[id(self._home[0])], self._home[1])
            return duplicate
        raw = self.raw_tensor
        duplicate._raw = torch.nn.Parameter(torch.zeros_like(raw), requires_grad=raw.requires_grad)
        duplicate.initial = self._initial
        return duplicate
