"""A copy of the model's state, to return to if a stop interrupts a callback or an evaluation."""

import copy
from typing import Any

import torch

from returnn_core_engine_torch.checkpoints.copying import empty_on_host
from returnn_core_engine_torch.randomness import random_state, set_random_state


class Backup:
    """The state dict and the random generators. Only callbacks change parameters outside of a training step."""

    def __init__(self, model: torch.nn.Module, device: torch.device, *, with_parameters: bool) -> None:
        self._model = model
        self._device = device
        self._random = random_state(device)
        self._entries = {
            name: _copied(value)
            for name, value in model.state_dict(keep_vars=True).items()
            if with_parameters or not isinstance(value, torch.nn.Parameter)
            if not torch.nn.parameter.is_lazy(value)
        }

    def restore(self) -> None:
        self._model.load_state_dict(self._entries, strict=False)
        self.restore_generators()

    def restore_generators(self) -> None:
        set_random_state(self._random, self._device)

    def model_has_changed(self) -> bool:
        present = self._model.state_dict()
        return not all(_is_same(value, present.get(name)) for name, value in self._entries.items())


def _copied(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return copy.deepcopy(value)
    if hasattr(value, "to_local"):  # Divided among the ranks, and tied to its device.
        return value.detach().clone()
    if value.layout != torch.strided or value.is_quantized:
        return value.detach().to("cpu", copy=True)
    return empty_on_host(value.detach()).copy_(value.detach())


def _is_same(old: Any, new: Any) -> bool:
    """In doubt it is not, which costs no more than an evaluation."""
    if hasattr(old, "to_local") and hasattr(new, "to_local"):
        return torch.equal(old.to_local(), new.to_local())
    if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor) and old.layout == torch.strided:
        return torch.equal(old, new.cpu())
    try:  # A module's extra state may be any nesting of tensors and numbers.
        torch.testing.assert_close(old, new, rtol=0, atol=0, check_device=False)
    except (AssertionError, TypeError, ValueError):
        return False
    return True
