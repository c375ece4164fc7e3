"""`reduce_type = "grad_explicit"`: gradients are averaged after the backward pass, without a wrapper."""

from collections.abc import Callable
from typing import Any

import torch

from returnn_core import UserError
from returnn_core_engine_torch.distributed.lockstep import LockstepTeam


class ExplicitTeam(LockstepTeam):
    def _share_gradients(
        self, forward: Callable[[], torch.Tensor], backward: Callable[[torch.Tensor], None], completes_update: bool
    ) -> None:
        backward(forward())
        if not completes_update:
            return
        named = list(self._model.named_parameters())
        rows = self._group.all_gather_numbers([param.grad is not None for _, param in named], "average the gradients")
        gradients: list[Any] = []
        # What no rank has used keeps None, so that the optimizer passes over it as in a single process.
        for (name, param), used in zip(named, zip(*rows, strict=True), strict=True):
            if any(used):
                if param.grad is None:
                    param.grad = torch.zeros_like(param)
                if param.grad.is_sparse:
                    raise UserError(
                        f"The gradient of {name!r} is sparse. Make it dense, or use the reduce_type 'param'."
                    )
                gradients.append(param.grad)
        self._group.average(gradients, [True] * self.size, "average the gradients")
