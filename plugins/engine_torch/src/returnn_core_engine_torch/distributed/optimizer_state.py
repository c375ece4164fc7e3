"""Averaging the state of the ranks' optimizers, which need not all have the same entries."""

from typing import Any, NamedTuple

import torch

from returnn_core_engine_torch.distributed.group import Group

_PURPOSE = "average the optimizer's state"


def average_state(group: Group, optimizer: torch.optim.Optimizer, device: torch.device, counted: list[bool]) -> None:
    """Each entry over the ranks that have it. Counters and plain values come from the first of them."""
    params = [param for part in optimizer.param_groups for param in part["params"]]
    own = {
        (index, key): _outline(key, value)
        for index, param in enumerate(params)
        for key, value in optimizer.state.get(param, {}).items()
    }
    outlines = group.from_all(own, _PURPOSE)
    by_holders: dict[tuple[bool, ...], list[torch.Tensor]] = {}
    for entry in dict.fromkeys(entry for outline in outlines for entry in outline):
        holders = [entry in outline for outline in outlines]
        if any(both := [has and counts for has, counts in zip(holders, counted, strict=True)]):
            holders = both
        (index, key), outline = entry, outlines[holders.index(True)][entry]
        state = optimizer.state[params[index]]
        place = device if outline.is_on_device else "cpu"
        if outline.shape is None:
            state[key] = outline.value.to(place) if isinstance(outline.value, torch.Tensor) else outline.value
            continue
        if entry not in own:
            state[key] = torch.zeros(outline.shape, dtype=outline.value, device=place)
        by_holders.setdefault(tuple(holders), []).append(state[key])
    for ranks, tensors in by_holders.items():
        group.average(tensors, ranks, _PURPOSE)


class _Outline(NamedTuple):
    shape: tuple[int, ...] | None  # None for what is not averaged.
    value: Any  # The dtype, or else the value.
    is_on_device: bool


def _outline(key: str, value: Any) -> _Outline:
    if not isinstance(value, torch.Tensor):
        return _Outline(None, value, False)
    if key == "step":
        return _Outline(None, value.cpu(), not value.is_cpu)
    return _Outline(tuple(value.shape), value.dtype, not value.is_cpu)
