"""`returnn.torch.context`: a run context that lasts for a whole pass, so that users can keep their state on it."""

import dataclasses
from functools import cached_property
from typing import Any

from returnn_core import Config, UserError, get_global_config
from returnn_core.kit import current_run_context
from returnn_core_compat.classic.base import Dataset
from returnn_core_compat.classic.classes import init_dataset
from returnn_core_compat.classic.view import DatasetView


@dataclasses.dataclass
class Loss:
    """The objective gets `scale * loss / inv_norm_factor`."""

    loss: Any
    name: str
    scale: float = 1.0
    inv_norm_factor: Any = None


class EngineFacade:
    """The members of the fork's engine that users read."""

    def __init__(self, context: Any) -> None:
        self._datasets = dict(context.datasets) if context else {}
        self._model: Any = None

    @property
    def config(self) -> Config:
        return get_global_config(return_empty_if_none=True)

    @property
    def _train_step(self) -> int:
        return get_run_ctx().global_step

    @cached_property
    def train_dataset(self) -> Dataset | None:
        return self._classic("train")

    @cached_property
    def forward_dataset(self) -> Dataset | None:
        return self._classic(next(iter(self._datasets), "")) if self.config.value("task", "") == "forward" else None

    def _classic(self, name: str) -> Dataset | None:
        classic = init_dataset(self._datasets[name]) if name in self._datasets else None
        if isinstance(classic, DatasetView):
            classic._owners_epoch = lambda: max(get_run_ctx().epoch, 1)
        return classic


class RunCtx:
    """`stage` is "load", "train_step" (evaluation too) or "forward_step"."""

    def __init__(
        self, *, stage: str = "load", device: str = "cpu", engine: Any = None, epoch: int = 1, global_step: int = 0
    ) -> None:
        self.stage, self.device, self.engine, self.epoch, self.global_step = stage, device, engine, epoch, global_step
        self.losses: dict[str, Loss] = {}  # Of the running step.

    def mark_as_loss(self, loss: Any, name: str, *, scale: float = 1.0, inv_norm_factor: Any = None) -> None:
        if (context := current_run_context()) is None:
            raise UserError("mark_as_loss needs a running step. Call it inside train_step.")
        if context.stage != "forward_step":  # A model that marks losses in its own `forward` does so there too.
            factor = 1 if inv_norm_factor is None else inv_norm_factor
            context.mark_as_loss(loss, name, scale=scale, use_normalized_loss=True, custom_inv_norm_factor=factor)
        self.losses[name] = Loss(loss, name, scale, inv_norm_factor)


_active: list[RunCtx] = []


def get_run_ctx() -> RunCtx:
    """Outside of the dialect, as when a mainline config imports a model that was written for it, a new one."""
    if _active:
        return _active[0]
    context = current_run_context()
    stage = context.stage if context and context.stage != "init" else "load"
    return _new_context(stage, EngineFacade(context))


def begin_pass(stage: str) -> RunCtx:
    """Makes a new context the active one. The stage "load" begins a run."""
    engine = _active[0].engine if _active and stage != "load" else EngineFacade(current_run_context())
    _active[:] = [_new_context(stage, engine)]
    return _active[0]


def _new_context(stage: str, engine: EngineFacade) -> RunCtx:
    if (context := current_run_context()) is None:
        return RunCtx(stage=stage, engine=engine)
    return RunCtx(stage=stage, engine=engine, device=context.device, epoch=context.epoch, global_step=context.step)
