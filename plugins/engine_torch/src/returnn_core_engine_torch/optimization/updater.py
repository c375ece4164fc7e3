"""From a step's objective to changed weights: scaling, accumulation, noise, clipping and the optimizer's step."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from returnn_core import UserError
from returnn_core.kit import forward_compatible_kwargs, log, whole_number
from returnn_core_engine_torch.checkpoints.resume_entry import Accumulation, Extras
from returnn_core_engine_torch.checkpoints.torch_files import plain_values
from returnn_core_engine_torch.distributed.team import Team
from returnn_core_engine_torch.job.updates import UpdateKeys
from returnn_core_engine_torch.optimization.optimizer import build_optimizer
from returnn_core_engine_torch.optimization.restoring import restore_optimizer
from returnn_core_training.scores import epoch_continuous

_LEFTOVER = "leftover_gradients"  # The entry of an optimizer file for `keep_leftover_gradients`.


class Updater:
    def __init__(
        self,
        keys: UpdateKeys,
        model: torch.nn.Module,
        team: Team,
        scaler: torch.amp.GradScaler | None,
        learning_rate: float,
    ) -> None:
        self._keys = keys
        self._model = model
        self._team = team
        self._scaler = scaler
        self.optimizer = build_optimizer(keys.optimizer, model, learning_rate)
        self.learning_rate = learning_rate
        self.pending_batches = 0  # Their gradients wait for an update.
        self._multipliers = [group.get("learning_rate_multiplier", 1) for group in self.optimizer.param_groups]
        self._invalid_in_a_row = 0
        self._places = {id(param): place for place, param in enumerate(model.parameters())}

    def set_learning_rate(self, rate: float) -> None:
        self.learning_rate = rate
        for group, multiplier in zip(self.optimizer.param_groups, self._multipliers, strict=False):
            group["lr"] = rate * multiplier
        for group in self.optimizer.param_groups[len(self._multipliers) :]:
            group["lr"] = rate

    def backward(self, objective: torch.Tensor) -> None:
        if not objective.requires_grad:
            raise UserError("The marked losses depend on no trainable parameter. Check for detach() and no_grad().")
        if self._scaler is not None:
            objective = self._scaler.scale(objective)
        objective.backward()
        self.pending_batches += 1

    def is_due_after(self, epoch: int, step: int, complete_frac: float | None) -> bool:
        """Whether the coming step ends in an update."""
        size = self._keys.accum_grad_multiple_step
        if callable(size):
            result = size(
                epoch=epoch,
                epoch_continuous=epoch_continuous(epoch, complete_frac),
                global_train_step=step,
                **forward_compatible_kwargs(),
            )
            size = whole_number(result, "The result of accum_grad_multiple_step", 1)
        return self.pending_batches + 1 >= size

    def update(self) -> dict[str, float]:
        """Applies the pending gradients. Returns measures to report beside the losses."""
        if self._scaler is not None:
            self._scaler.unscale_(self.optimizer)
        params = self._params_with_gradients()
        order = self._keys.log_grad_norm
        logged = _norm(params, order) if order else None
        self._count_invalid_update(params)
        is_valid = self._keys.num_allowed_consec_invalid_gradient_steps is None or not self._invalid_in_a_row
        if is_valid:
            self._shape_gradients(params)
            self._step()
        if self._scaler is not None:
            self._scaler.update()
        self.discard()

        if logged is None or not is_valid:
            return {}
        norm = logged.item()
        if self._scaler is not None and not math.isfinite(norm):  # The scaler has skipped this update.
            return {}
        return {f"grad_norm:p{order:g}": norm}

    def end_epoch(self) -> None:
        """Groups of batches are counted from each epoch's start, so an incomplete one ends here."""
        if not self.pending_batches:
            return
        if self._keys.keep_leftover_gradients:
            log.info("The gradients of the last %d batches join the next update.", self.pending_batches)
            self.pending_batches = 0
        else:
            log.info("The last %d batches make no whole update and are discarded.", self.pending_batches)
            self.discard()

    def discard(self) -> None:
        if type(self.optimizer).zero_grad is torch.optim.Optimizer.zero_grad:
            # The same, without the cost of its profiler and compiler wrappers.
            for group in self.optimizer.param_groups:
                for param in group["params"]:
                    param.grad = None
        else:
            self.optimizer.zero_grad()
        self.pending_batches = 0

    def state_dict(self) -> dict[str, Any]:
        """The optimizer's, with only what loads without executing anything."""
        state = self.optimizer.state_dict()
        return {**state, "param_groups": [plain_values(group) for group in state["param_groups"]]}

    def description(self) -> dict[str, Any]:
        """What an optimizer file has beside the state dict, by RETURNN's names."""
        description: dict[str, Any] = {
            "optimizer_class_name": type(self.optimizer).__name__,
            "optimizer_opts": plain_values(self._keys.optimizer),
            "param_names": list(self._named_params()),
        }
        if self._keys.keep_leftover_gradients and self._team.size == 1 and not self.pending_batches:
            description[_LEFTOVER] = self.accumulation()["gradients"]
        return description

    def extras(self, random: Mapping[str, Any]) -> Extras:
        scaler = None if self._scaler is None else plain_values(self._scaler.state_dict())
        return Extras(grad_scaler=scaler, invalid_updates_in_a_row=self._invalid_in_a_row, random=random)

    def restore(
        self, content: Mapping[str, Any], extras: Extras | None, weights: Mapping[str, Any] | None = None
    ) -> None:
        """Takes the content of an optimizer file, and the weights that were saved with it."""
        restore_optimizer(self.optimizer, list(self._named_params()), content, self._team.local_shard, weights)
        if self._keys.keep_leftover_gradients and _LEFTOVER in content:
            self.restore_accumulation({"batches": 0, "gradients": content[_LEFTOVER]})
        if extras is None:
            return
        self._invalid_in_a_row = extras.invalid_updates_in_a_row
        if self._scaler is not None and extras.grad_scaler:
            self._scaler.load_state_dict(dict(extras.grad_scaler))

    def accumulation(self) -> Accumulation:
        gradients = {name: param.grad for name, param in self._named_params().items() if param.grad is not None}
        return {"batches": self.pending_batches, "gradients": gradients}

    def restore_accumulation(self, saved: Accumulation) -> None:
        self.pending_batches = saved["batches"]
        for name, param in self._named_params().items():
            param.grad = None
            if name in saved["gradients"]:
                param.grad = self._team.local_shard(saved["gradients"][name].to(param.device, param.dtype), param)

    def _params_with_gradients(self) -> list[Any]:
        """In the model's order, so that their norm is rounded as in RETURNN, however the optimizer groups them."""
        params = [p for group in self.optimizer.param_groups for p in group["params"] if p.grad is not None]
        return sorted(params, key=lambda param: self._places.get(id(param), math.inf))

    def _named_params(self) -> dict[str, torch.Tensor]:
        names = {id(param): name for name, param in self._model.named_parameters()}
        params = [param for group in self.optimizer.param_groups for param in group["params"]]
        return {names.get(id(param), f"<parameter {index}>"): param for index, param in enumerate(params)}

    def _count_invalid_update(self, params: list[Any]) -> None:
        budget = self._keys.num_allowed_consec_invalid_gradient_steps
        if budget is None:
            return
        norm = _norm(params, 2).item()
        if math.isfinite(norm):
            self._invalid_in_a_row = 0
            return
        self._invalid_in_a_row += 1
        if self._invalid_in_a_row > budget:
            raise UserError(
                f"The gradient is not finite in {self._invalid_in_a_row} updates in a row, and "
                f"num_allowed_consec_invalid_gradient_steps is {budget}. "
                "Look for the cause in this batch, or lower the learning rate."
            )
        log.warning("Skipping an update whose gradient norm is %s (%d in a row).", norm, self._invalid_in_a_row)

    def _shape_gradients(self, params: list[Any]) -> None:
        keys = self._keys
        if keys.gradient_noise:
            bound = 2 * keys.gradient_noise
            for param in params:
                noise = torch.empty_like(_whole(param.grad))
                torch.nn.init.trunc_normal_(noise, 0, keys.gradient_noise, -bound, bound)
                param.grad += self._team.common_noise(noise, param.grad)
        if keys.gradient_clip and params:
            torch.nn.utils.clip_grad_value_(params, keys.gradient_clip)
        if keys.gradient_clip_global_norm:
            torch.nn.utils.clip_grad_norm_(params, keys.gradient_clip_global_norm)

    def _step(self) -> None:
        if self._scaler is None:
            self.optimizer.step()
        else:
            self._scaler.step(self.optimizer)


def _norm(params: list[Any], order: float) -> torch.Tensor:
    return _whole(torch.nn.utils.get_total_norm([param.grad for param in params], order))


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    """Of a tensor that may be divided among the ranks."""
    if hasattr(tensor, "full_tensor"):
        tensor = tensor.full_tensor()
    return tensor
