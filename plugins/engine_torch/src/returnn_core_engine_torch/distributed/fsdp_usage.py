"""What a step uses of a sharded model. torch pairs the ranks' gathers and gradients by their order alone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from returnn_core import UserError
from returnn_core_engine_torch.distributed.group import Group

_END = -1


class Usage:
    """Make it after `fully_shard`, as its hooks have to surround torch's."""

    def __init__(self, group: Group, root: torch.nn.Module, units: Mapping[str, torch.nn.Module]) -> None:
        self._group, self._names, self._is_in_step = group, list(units), False
        self._model = root.get_submodule("model")
        self._followed: set[str] = set()
        self._reached: set[str] = set()
        untraced: Any = torch.compiler.disable
        for index, (name, unit) in enumerate(units.items()):
            unit.register_forward_pre_hook(untraced(partial(self._before_gathering, index)), prepend=True)
            unit.register_forward_pre_hook(untraced(partial(self._follow, name)))
        root.register_forward_pre_hook(partial(self._follow, ""))

    @contextmanager
    def same_calls(self) -> Iterator[None]:
        """Ranks that call different modules in the block would hang, or compute with a mix of their parameters."""
        self._is_in_step = bool(self._names)
        try:
            yield
        finally:
            self._is_in_step = False
        if self._names:
            self._agree_on(_END)

    @contextmanager
    def real_gradients(self, counts: bool) -> Iterator[None]:
        """A rank sends zeros for what it has not used. What no rank has used keeps None, as in a single process."""
        named = dict(self._model.named_parameters())
        earlier = {name for name, param in named.items() if param.grad is not None}
        self._reached.clear()
        yield
        rows = self._group.all_gather_numbers(
            [counts and name in self._reached for name in named], "average the gradients"
        )
        for (name, param), reached in zip(named.items(), zip(*rows, strict=True), strict=True):
            if name in self._followed and name not in earlier and not any(reached):
                param.grad = None

    def _before_gathering(self, index: int, unit: torch.nn.Module, _arguments: Any) -> None:
        if self._is_in_step and any(isinstance(param, DTensor) for param in unit.parameters()):
            self._agree_on(index)

    def _agree_on(self, index: int) -> None:
        indices = [int(own) for (own,) in self._group.all_gather_numbers([index], "gather a module")]
        other = next((rank for rank, own in enumerate(indices) if own != indices[0]), None)
        if other is not None:
            raise UserError(
                f"With 'fsdp', all ranks have to call the same sharded modules, but rank 0 {self._doing(indices[0])} "
                f"where rank {other} {self._doing(indices[other])}. Give torch_distributed shard_modules without "
                "those whose calls depend on data or chance."
            )

    def _doing(self, index: int) -> str:
        if index == _END:
            return "ends its step"
        return f"calls {self._names[index]!r}"

    def _follow(self, prefix: str, _module: torch.nn.Module, _arguments: Any) -> None:
        """The gathered parameters are objects of their own, which torch keeps from call to call."""
        for name, param in self._model.get_submodule(prefix).named_parameters(prefix):
            if param.requires_grad and name not in self._followed and not isinstance(param, DTensor):
                self._followed.add(name)
                param.register_post_accumulate_grad_hook(partial(self._note, name))

    def _note(self, name: str, _param: torch.Tensor) -> None:
        self._reached.add(name)
