"""Averaging the state of the ranks' optimizers, which need not all have the same entries."""

from typing import Any, NamedTuple

import torch

from returnn_core_engine_torch.distributed.group import Group

_PURPOSE = "average the optimizer's state"


def average_state(group: Group, optimizer: torch.optim.Optimizer, device: torch.device, counted: list[bool]) -> None:
    """Each entry over the ranks that have it. Counters and plain values come from the first of them."""
    params = [param for part in optimizer.param_groups for param in part["params"]]
    own = {
        (index, key): _describe(key, value)
        for index, param in enumerate(params)
        for key, value in optimizer.state.get(param, {}).items()
    }
    descriptions = group.all_gather(own, _PURPOSE)
    by_holders: dict[tuple[bool, ...], list[torch.Tensor]] = {}
    for entry in dict.fromkeys(entry for description in descriptions for entry in description):
        holders = [entry in description for description in descriptions]
        both = [has and counts for has, counts in zip(holders, counted, strict=True)]
        if any(both):
            holders = both
        (index, key), description = entry, descriptions[holders.index(True)][entry]
        state = optimizer.state[params[index]]
        place = device if description.is_on_device else "cpu"
        if description.shape is None:
            state[key] = (
                description.value.to(place) if isinstance(description.value, torch.Tensor) else description.value
            )
            continue
        if entry not in own:
            state[key] = torch.zeros(description.shape, dtype=description.value, device=place)
        by_holders.setdefault(tuple(holders), []).append(state[key])
    for ranks, tensors in by_holders.items():
        group.average(tensors, ranks, _PURPOSE)


class _Description(NamedTuple):
    shape: tuple[int, ...] | None  # None for what is not averaged.
    value: Any  # The dtype, or else the value.
    is_on_device: bool


def _describe(key: str, value: Any) -> _Description:
    if not isinstance(value, torch.Tensor):
        return _Description(None, value, False)
    if key == "step":
        return _Description(None, value.cpu(), not value.is_cpu)
    return _Description(tuple(value.shape), value.dtype, not value.is_cpu)
