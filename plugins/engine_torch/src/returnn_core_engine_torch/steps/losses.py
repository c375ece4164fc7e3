"""A marked loss: its sum, what that is divided by, and its term in the objective."""

from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np
import torch

from returnn_core import Tensor, UserError
from returnn_core_engine_torch.steps.tensor_ops import valid_mask, without_padding


@attrs.define
class Loss:
    name: str
    loss: Tensor
    scale: Any
    as_error: bool
    use_normalized_loss: bool
    custom_inv_norm_factor: Any
    total: torch.Tensor = attrs.field(init=False)  # The sum without padding.
    count: Any = attrs.field(init=False)  # The number of valid elements, or the sum of the custom factor.

    def __attrs_post_init__(self) -> None:
        raw = torch.as_tensor(self.loss.raw_tensor)
        if raw.dtype not in (torch.float32, torch.float64):
            raw = raw.float()  # Half precision is too coarse for a sum over a batch.
        mask = valid_mask(self.loss, self.loss.dims)
        self.total = without_padding(raw, mask).sum() if raw.ndim else raw
        if self.custom_inv_norm_factor is not None:
            self.count = _sum(self.custom_inv_norm_factor)
        elif mask is None or not mask.numel():
            self.count = raw.numel()
        else:
            valid = int(np.count_nonzero(mask.numpy())) if mask.is_cpu else mask.sum()
            self.count = valid * (raw.numel() // mask.numel())

    def term(self) -> torch.Tensor:
        term: torch.Tensor = self.total / self.count if self.use_normalized_loss else self.total
        return term if isinstance(self.scale, int | float) and self.scale == 1 else term * self.scale


def _sum(factor: Any) -> torch.Tensor:
    if isinstance(factor, Tensor):
        return without_padding(torch.as_tensor(factor.raw_tensor), valid_mask(factor, factor.dims)).sum()
    return torch.as_tensor(factor).sum()


def objective(losses: Iterable[Loss]) -> torch.Tensor:
    terms = [loss.term() for loss in losses if not loss.as_error and loss.scale != 0]
    if not terms:
        raise UserError(
            "train_step marked no loss to train on. Call get_run_ctx().mark_as_loss(loss, name) at least once "
            "without as_error and with a scale other than 0."
        )
    return sum(terms[1:], terms[0])
