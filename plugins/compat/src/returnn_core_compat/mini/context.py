"""`returnn.torch.context`: a run context that lasts for a whole pass, so that users can keep their state on it."""

import dataclasses
from collections.abc import Iterable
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
        return self._classic(["train"])

    @cached_property
    def forward_dataset(self) -> Dataset | None:
        if self.config.value("task", "") != "forward":
            return None
        return self._classic(self._datasets)

    def _classic(self, names: Iterable[str]) -> Dataset | None:
        """The first of these datasets that the run has."""
        name = next((name for name in names if name in self._datasets), None)
        if name is None:
            return None
        classic = init_dataset(self._datasets[name])
        if isinstance(classic, DatasetView):
            classic._owners_epoch = _engines_epoch
        return classic


def _engines_epoch() -> int:
    context = current_run_context()
    if context is None:
        return get_run_ctx().epoch or 1
    epoch: int = context.epoch
    return max(epoch, 1)


class RunCtx:
    """`stage` is "load", "train_step" (evaluation too) or "forward_step", in which `epoch` is None."""

    def __init__(
        self,
        *,
        stage: str = "load",
        device: str = "cpu",
        engine: Any = None,
        epoch: int | None = 1,
        global_step: int = 0,
    ) -> None:
        self.stage = stage
        self.device = device
        self.engine = engine
        self.epoch = epoch
        self.global_step = global_step
        self.losses: dict[str, Loss] = {}  # Of the running step.

    def init_step(self, global_step: int | None = None) -> None:
        """Begins a step. Only a loop of the user's own has to call this."""
        self.losses = {}
        if global_step is not None:
            self.global_step = global_step

    def mark_as_loss(self, loss: Any, name: str, *, scale: float = 1.0, inv_norm_factor: Any = None) -> None:
        context = current_run_context()
        if context is None and self is not _run_ctx:
            raise UserError("mark_as_loss needs a running step. Call it inside train_step.")
        # A model that marks losses in its own `forward` does so in the forward task too.
        if context is not None and context.stage != "forward_step":
            factor = 1 if inv_norm_factor is None else inv_norm_factor
            context.mark_as_loss(loss, name, scale=scale, use_normalized_loss=True, custom_inv_norm_factor=factor)
        self.losses[name] = Loss(loss, name, scale, inv_norm_factor)

    def total_loss(self) -> Any:
        """The objective, from the losses that the step has marked so far."""
        total = 0.0
        for marked in self.losses.values():
            if marked.scale != 0:
                factor = 1 if marked.inv_norm_factor is None else marked.inv_norm_factor
                total = total + marked.scale * marked.loss / factor
        return total


_run_ctx: RunCtx | None = None  # Scripts that run a model without the engine assign this.


def get_run_ctx() -> RunCtx:
    """Outside of the dialect, as when a mainline config imports a model that was written for it, a new one."""
    if _run_ctx is not None:
        return _run_ctx
    context = current_run_context()
    if context is None or context.stage == "init":
        return _new_context("load", EngineFacade(context))
    return _new_context(context.stage, EngineFacade(context))


def init_load_run_ctx(device: str, engine: Any = None, epoch: int | None = 1) -> None:
    """For a script that builds a model without the engine. The next two are for its steps."""
    _activate(RunCtx(stage="load", device=device, engine=engine, epoch=epoch))


def init_train_step_run_ctx(device: str, engine: Any = None, epoch: int | None = 1) -> None:
    _activate(RunCtx(stage="train_step", device=device, engine=engine, epoch=epoch))


def init_forward_step_run_ctx(device: str, engine: Any = None, epoch: int | None = None) -> None:
    _activate(RunCtx(stage="forward_step", device=device, engine=engine, epoch=epoch))


def reset_run_ctx() -> None:
    _activate(None)


def _activate(run_ctx: RunCtx | None) -> None:
    global _run_ctx
    _run_ctx = run_ctx


def begin_pass(stage: str) -> RunCtx:
    """Makes a new context the active one. The stage "load" begins a run."""
    continues_run = _run_ctx is not None and stage != "load"
    engine = get_run_ctx().engine if continues_run else EngineFacade(current_run_context())
    run_ctx = _new_context(stage, engine)
    if stage == "forward_step":
        run_ctx.epoch = None
    _activate(run_ctx)
    return run_ctx


def _new_context(stage: str, engine: EngineFacade) -> RunCtx:
    context = current_run_context()
    if context is None:
        return RunCtx(stage=stage, engine=engine)
    return RunCtx(stage=stage, engine=engine, device=context.device, epoch=context.epoch, global_step=context.step)
