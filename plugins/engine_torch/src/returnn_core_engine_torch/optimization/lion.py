"""Lion, from "Symbolic Discovery of Optimization Algorithms" (Chen et al., 2023)."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import ParamsT


class Lion(torch.optim.Optimizer):
    """Moves each weight by the learning rate, against the sign of a mix of its gradient and its momentum.

    `betas` are the momentum's shares in that mix and in the next momentum. With `decoupled_weight_decay`, the decay
    is divided by the `lr` given here. `use_triton` is accepted for RETURNN's configs, and changes no result.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        use_triton: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        if not lr > 0:
            raise ValueError(f"lr is {lr}, but has to be above 0")
        if len(betas) != 2 or not all(0 <= beta <= 1 for beta in betas):
            raise ValueError(f"betas is {betas}, but has to be two numbers from 0 to 1")
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})
        self._decay_divisor = lr if decoupled_weight_decay else 1.0

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_decay_divisor": self._decay_divisor}

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters that have a gradient. Returns the result of `closure`, which is called first."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for group in self.param_groups:
            for param in group["params"]:
                if param.grad is not None:
                    self._update(param, param.grad, group)
        return loss

    def _update(self, param: torch.Tensor, gradient: torch.Tensor, group: dict[str, Any]) -> None:
        state = self.state[param]
        if "exp_avg" not in state:
            state["exp_avg"] = torch.zeros_like(param)
        momentum = state["exp_avg"]
        rate = group["lr"]
        beta1, beta2 = group["betas"]

        if group["weight_decay"]:
            param.mul_(1 - rate * group["weight_decay"] / self._decay_divisor)
        direction = momentum.mul(beta1).add_(gradient, alpha=1 - beta1).sign_()
        param.add_(direction, alpha=-rate)
        momentum.mul_(beta2).add_(gradient, alpha=1 - beta2)
