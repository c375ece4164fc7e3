"""A marked loss: its sum, what that is divided by, and its term in the objective."""

from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np
import torch

from returnn_core import Tensor, UserError
from returnn_core_engine_torch.steps.tensor_ops import valid_mask, without_padding

__all__ = ["Loss", "objective"]


@attrs.define(eq=False)
class Loss:
    """An entry of `get_run_ctx().losses`, with the arguments of `mark_as_loss`."""

    loss: Tensor
    name: str
    scale: Any = 1.0
    as_error: bool = False
    use_normalized_loss: bool = False
    use_flatten_frames: bool = True  # Changes no result.
    custom_inv_norm_factor: Any = None
    total: torch.Tensor = attrs.field(init=False)  # The sum without padding.
    count: Any = attrs.field(init=False)  # The number of valid elements, or the sum of the custom factor.
    _inv_norm_factor: int | Tensor | None = attrs.field(init=False, default=None)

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

    @property
    def is_trained_on(self) -> bool:
        """Whether it is part of the objective."""
        return not self.as_error and bool(self.scale != 0)

    def term(self) -> torch.Tensor:
        """The raw form of `get_scaled_reduced_loss`."""
        term: torch.Tensor = self.total / self.count if self.use_normalized_loss else self.total
        if isinstance(self.scale, int | float) and self.scale == 1:
            return term
        return term * self.scale  # type: ignore[no-any-return]

    def get_summed_loss(self) -> Tensor:
        """The sum without padding, as a scalar."""
        return Tensor.wrap(self.total, ())

    def get_inv_norm_factor(self) -> int | Tensor:
        """What the sum is divided by: an int if all dims are static, else a scalar."""
        if self._inv_norm_factor is None:
            self._inv_norm_factor = Tensor.wrap(torch.as_tensor(self.count), ())
            if self.custom_inv_norm_factor is None and all(dim.is_static() for dim in self.loss.dims):
                self._inv_norm_factor = int(self.count)
        return self._inv_norm_factor

    def get_mean_loss(self) -> Tensor:
        """The sum divided by `get_inv_norm_factor()`."""
        return Tensor.wrap(self.total / self.count, ())

    def get_scaled_reduced_loss(self) -> Tensor:
        """`scale` times the mean with `use_normalized_loss`, else times the sum."""
        return Tensor.wrap(self.term(), ())


def _sum(factor: Any) -> torch.Tensor:
    if isinstance(factor, Tensor):
        return without_padding(torch.as_tensor(factor.raw_tensor), valid_mask(factor, factor.dims)).sum()
    return torch.as_tensor(factor).sum()


def objective(losses: Iterable[Loss]) -> torch.Tensor:
    """The raw scalar that training minimises."""
    terms = [loss.term() for loss in losses if loss.is_trained_on]
    if not terms:
        raise UserError(
            "train_step marked no loss to train on. Call get_run_ctx().mark_as_loss(loss, name) at least once "
            "without as_error and with a scale other than 0."
        )
    return sum(terms[1:], terms[0])
