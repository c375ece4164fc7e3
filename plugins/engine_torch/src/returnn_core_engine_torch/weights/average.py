"""`weight_average`: an exponential moving average of the trained weights."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import attrs
import torch

from returnn_core.kit import log
from returnn_core_engine_torch.job import TorchJob
from returnn_core_engine_torch.weights.parts import local_part, whole
from returnn_core_training.resume import StartState


def with_average(job: TorchJob, start: StartState) -> StartState:
    """Outside training, a config with `weight_average` gets the saved averages in place of the last weights."""
    if job.task == "train" or job.weights.weight_average is None or start.weights is None:
        return start
    if not start.average:
        log.warning("%s has no average of its weights, so weight_average has no effect.", start.path)
        return start
    log.info("Using the averaged weights of %s.", start.path)
    return attrs.evolve(start, weights={**start.weights, **start.average})


class WeightAverage:
    """Follows each update of the optimizer. Without `decay` it stays empty, and so changes nothing."""

    def __init__(self, decay: float | None, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._decay = decay
        self._model = model
        self._optimizer = optimizer
        self._averages: dict[torch.Tensor, torch.Tensor] = {}  # By parameter, from its first update on.
        if decay is not None:
            optimizer.register_step_post_hook(lambda *_: self._update(1 - decay))

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        """In the block, the model has the averages as its weights."""
        trained = {param: local_part(param).to("cpu", copy=True) for param in self._averages}
        try:
            for param, average in self._averages.items():
                local_part(param).copy_(local_part(average))
            yield
        finally:
            for param, values in trained.items():
                local_part(param).copy_(values)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The averages by the names in the model's state dict. All ranks have to call it, as they may hold parts."""
        gathered = {param: whole(average) for param, average in self._averages.items()}
        return {name: gathered[param] for name, param in self._named_params().items() if param in gathered}

    def restore(self, saved: Mapping[str, Any] | None, local_shard: Callable[..., torch.Tensor]) -> None:
        if self._decay is None or not saved:
            return
        for name, param in self._named_params().items():
            if name in saved:
                average = saved[name].to(param.device, _precise_dtype(param), copy=True)
                self._averages[param] = local_shard(average, param)

    def _update(self, share: float) -> None:
        for group in self._optimizer.param_groups:
            for param in group["params"]:
                if param in self._averages:
                    average = local_part(self._averages[param])
                    average.lerp_(local_part(param).to(average.dtype), share)
                elif param.requires_grad and not torch.nn.parameter.is_lazy(param):
                    self._averages[param] = param.detach().to(_precise_dtype(param), copy=True)

    def _named_params(self) -> dict[str, torch.Tensor]:
        entries = self._model.state_dict(keep_vars=True)
        return {name: value for name, value in entries.items() if isinstance(value, torch.nn.Parameter)}


def _precise_dtype(param: torch.Tensor) -> torch.dtype:
    """Half precision would round away the small share of each update."""
    return torch.promote_types(param.dtype, torch.float32)
