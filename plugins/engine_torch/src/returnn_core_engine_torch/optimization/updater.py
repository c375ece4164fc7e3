"""From a step's objective to changed weights: scaling, accumulation, noise, clipping and the optimizer's step."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from returnn_core import Config, UserError
from returnn_core.kit import forward_compatible_kwargs, importing_much, log
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.manifest import require_version
from returnn_core_engine_torch.checkpoints.origin import EXTRAS, EXTRAS_VERSION
from returnn_core_engine_torch.checkpoints.torch_files import plain_values
from returnn_core_engine_torch.optimization.optimizer import build_optimizer, optimizer_options
from returnn_core_engine_torch.optimization.restoring import restore_optimizer
from returnn_core_engine_torch.randomness import random_state
from returnn_core_engine_torch.runner import Runner
from returnn_core_engine_torch.scores.schedule import epoch_continuous

_ACCUMULATION, _INVALID_BUDGET = "accum_grad_multiple_step", "num_allowed_consec_invalid_gradient_steps"


class Updater:
    def __init__(self, config: Config, runner: Runner, learning_rate: float) -> None:
        self._options, self._device, self._team = optimizer_options(config), runner.device, runner.team
        with importing_much():  # The first optimizer imports torch's compiler.
            self.optimizer = build_optimizer(self._options, runner.model, learning_rate)
        self.learning_rate = learning_rate
        self.pending_batches = 0  # Their gradients wait for an update.
        self._model, self._scaler = runner.model, runner.precision.new_scaler()
        self._multipliers = [group.get("learning_rate_multiplier", 1) for group in self.optimizer.param_groups]
        varying = callable(config.typed_value(_ACCUMULATION))
        self._group_size_at = settings.callback(config, _ACCUMULATION) if varying else None
        self._group_size = 1 if varying else settings.count(config, _ACCUMULATION, 1, least=0)
        self._noise = settings.amount(config, "gradient_noise")
        self._clip_value = settings.amount(config, "gradient_clip")
        self._clip_norm = settings.amount(config, "gradient_clip_global_norm")
        self._logged_norm = (
            2 if config.typed_value("log_grad_norm") is True else settings.amount(config, "log_grad_norm")
        )
        has_budget = config.typed_value(_INVALID_BUDGET) is not None
        self._invalid_budget = settings.count(config, _INVALID_BUDGET, 0, least=0) if has_budget else None
        self._invalid_in_a_row = 0

    def set_learning_rate(self, rate: float) -> None:
        self.learning_rate = rate
        for group, multiplier in zip(self.optimizer.param_groups, self._multipliers, strict=False):
            group["lr"] = rate * multiplier
        for group in self.optimizer.param_groups[len(self._multipliers) :]:
            group["lr"] = rate

    def backward(self, objective: torch.Tensor) -> None:
        if not objective.requires_grad:
            raise UserError("The marked losses depend on no trainable parameter. Check for detach() and no_grad().")
        (objective if self._scaler is None else self._scaler.scale(objective)).backward()
        self.pending_batches += 1

    def is_due_after(self, epoch: int, step: int, complete_frac: float | None) -> bool:
        """Whether the coming step ends in an update."""
        if self._group_size_at is not None:
            size = self._group_size_at(
                epoch=epoch,
                epoch_continuous=epoch_continuous(epoch, complete_frac),
                global_train_step=step,
                **forward_compatible_kwargs(),
            )
            self._group_size = settings.whole_number(size, f"The result of {_ACCUMULATION}", 1)
        return self.pending_batches + 1 >= self._group_size

    def update(self) -> dict[str, float]:
        """Applies the pending gradients. Returns measures to report beside the losses."""
        if self._scaler is not None:
            self._scaler.unscale_(self.optimizer)
        params = [p for group in self.optimizer.param_groups for p in group["params"] if p.grad is not None]
        logged = _norm(params, self._logged_norm) if self._logged_norm else None
        valid = self._invalid_budget is None or self._judge(_norm(params, 2).item(), self._invalid_budget)
        if valid:
            self._shape_gradients(params)
            self.optimizer.step() if self._scaler is None else self._scaler.step(self.optimizer)
        if self._scaler is not None:
            self._scaler.update()
        self.discard()
        if logged is None or not valid:
            return {}
        norm = logged.item()
        overflowed = self._scaler is not None and not math.isfinite(norm)  # The scaler has skipped this update.
        return {} if overflowed else {f"grad_norm:p{self._logged_norm:g}": norm}

    def discard(self) -> None:
        if type(self.optimizer).zero_grad is torch.optim.Optimizer.zero_grad:
            # The same, without the cost of its profiler and compiler wrappers.
            for group in self.optimizer.param_groups:
                for param in group["params"]:
                    param.grad = None
        else:
            self.optimizer.zero_grad()
        self.pending_batches = 0

    def state(self) -> dict[str, Any]:
        """The content of an optimizer file."""
        state = self.optimizer.state_dict()
        return {
            "optimizer": {**state, "param_groups": [plain_values(group) for group in state["param_groups"]]},
            "optimizer_class_name": type(self.optimizer).__name__,
            "optimizer_opts": plain_values(self._options),
            "param_names": list(self._named_params()),
            EXTRAS: {
                "version": EXTRAS_VERSION,
                "grad_scaler": None if self._scaler is None else plain_values(self._scaler.state_dict()),
                "invalid_updates_in_a_row": self._invalid_in_a_row,
                "random": random_state(self._device),
            },
        }

    def restore(self, content: Mapping[str, Any]) -> dict[str, Any] | None:
        """Takes the content of an optimizer file. Returns its random state, which RETURNN's files lack."""
        restore_optimizer(self.optimizer, list(self._named_params()), content, self._team.own_share)
        if (extras := content.get(EXTRAS)) is None:
            return None
        require_version(extras["version"], EXTRAS_VERSION, "It")
        self._invalid_in_a_row = extras["invalid_updates_in_a_row"]
        if self._scaler is not None and extras["grad_scaler"]:
            self._scaler.load_state_dict(extras["grad_scaler"])
        return dict(extras["random"]) if extras["random"] else None

    def accumulation(self) -> dict[str, Any]:
        gradients = {name: param.grad for name, param in self._named_params().items() if param.grad is not None}
        return {"batches": self.pending_batches, "gradients": gradients}

    def restore_accumulation(self, saved: Mapping[str, Any]) -> None:
        self.pending_batches = saved["batches"]
        for name, param in self._named_params().items():
            whole = saved["gradients"].get(name)
            param.grad = None if whole is None else self._team.own_share(whole.to(param.device, param.dtype), param)

    def _named_params(self) -> dict[str, torch.Tensor]:
        names = {id(param): name for name, param in self._model.named_parameters()}
        params = [param for group in self.optimizer.param_groups for param in group["params"]]
        return {names.get(id(param), f"<parameter {index}>"): param for index, param in enumerate(params)}

    def _judge(self, norm: float, budget: int) -> bool:
        self._invalid_in_a_row = 0 if math.isfinite(norm) else self._invalid_in_a_row + 1
        if self._invalid_in_a_row > budget:
            raise UserError(
                f"The gradient is not finite in {self._invalid_in_a_row} updates in a row, and {_INVALID_BUDGET} is "
                f"{budget}. Look for the cause in this batch, or lower the learning rate."
            )
        if self._invalid_in_a_row:
            log.warning("Skipping an update whose gradient norm is %s (%d in a row).", norm, self._invalid_in_a_row)
        return not self._invalid_in_a_row

    def _shape_gradients(self, params: list[Any]) -> None:
        for param in params if self._noise else ():
            bound = 2 * self._noise
            noise = torch.nn.init.trunc_normal_(torch.empty_like(_whole(param.grad)), 0, self._noise, -bound, bound)
            param.grad += self._team.common_noise(noise, param.grad)
        if self._clip_value and params:
            torch.nn.utils.clip_grad_value_(params, self._clip_value)
        if self._clip_norm:
            torch.nn.utils.clip_grad_norm_(params, self._clip_norm)


def _norm(params: list[Any], order: float) -> torch.Tensor:
    return _whole(torch.nn.utils.get_total_norm([param.grad for param in params], order))


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    """Of a tensor that may be divided among the ranks."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
