"""From a step's marked losses to the sums of its pass."""

from collections.abc import Mapping
from typing import Any

import torch

from returnn_core_engine_torch.steps.losses import Loss
from returnn_core_training.scores import Tally


def count_losses(tally: Tally, losses: Mapping[str, Loss], measures: Mapping[str, float]) -> dict[str, float]:
    """Adds the losses and further measures to `tally`, and returns the step's own values.

    Reading them is the one point in a step at which the host waits for the device.
    """
    numbers = _read([value for loss in losses.values() for value in (loss.total, loss.count)])
    sums = dict(zip(losses, zip(numbers[::2], numbers[1::2], strict=True), strict=True))
    for name, value in measures.items():
        sums[name] = value, 1.0
    errors = [name for name, loss in losses.items() if loss.as_error]
    return tally.add(sums, without_exp=[*errors, *measures])


def _read(values: list[Any]) -> list[float]:
    """Those on a device come in one transfer."""
    far = {place: value for place, value in enumerate(values) if torch.is_tensor(value) and not value.is_cpu}
    if far:
        device = next(iter(far.values())).device
        fetched = torch.stack([value.detach().to(device) for value in far.values()]).tolist()
        far = dict(zip(far, fetched, strict=True))
    near = (far.get(place, value) for place, value in enumerate(values))
    return [float(value.item() if torch.is_tensor(value) else value) for value in near]
