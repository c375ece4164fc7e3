"""`wandb_opts`: losses, rates and scores go to Weights & Biases."""

import hashlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from returnn_core import Config, UserError
from returnn_core.kit import check_options
from returnn_core_engine_torch.job.observers import LOG_INTERVAL, ObserverKeys, TrackerOptions
from returnn_core_training.observers import Observer, Pass, Run, Step
from returnn_core_training.process import Stopped


def observe(config: Config) -> Observer | None:
    """Checks the options. Nothing is sent or written before the run starts."""
    options = ObserverKeys.parse(config).wandb_opts
    if options is None:
        return None
    try:
        import wandb
    except ImportError as error:
        raise UserError(f"wandb_opts needs the library wandb ({error}). Run: pip install wandb") from None
    check_options(wandb.init, options.arguments, "wandb_opts", also=[LOG_INTERVAL])
    return _Wandb(wandb, options)


class _Wandb(Observer):
    def __init__(self, library: Any, options: TrackerOptions) -> None:
        self._library = library
        self._options = options
        self._tracked: Any = None  # Only rank 0 of a run that writes files has one.
        self._global_step = 0
        self._is_training = False

    def run_started(self, run: Run) -> None:
        if run.rank != 0 or run.job.saving.dry_run:
            return
        self._is_training = run.job.task == "train"
        defaults = {
            "job_type": run.job.task,
            "resume": "allow",
            "name": os.environ.get("SLURM_JOB_NAME"),
            "id": _run_id(run),
        }
        try:
            self._tracked = self._library.init(**{**defaults, **self._options.arguments})
        except self._library.Error as error:
            raise UserError(f'wandb cannot start: {error} Correct wandb_opts, or add "mode": "offline".') from None

    def step_ended(self, current: Pass, step: Step) -> None:
        self._global_step = step.global_step
        if self._is_training and not current.training:
            # wandb joins all values of a step, and the next training step belongs to another epoch.
            self._global_step = max(step.global_step - 1, 0)
        if current.training and step.global_step % self._options.interval == 0:
            self._log("train_step", {**step.losses, "learning_rate": step.learning_rate}, current.epoch)

    def pass_ended(self, current: Pass) -> None:
        self._log(current.dataset_name, current.scores, current.epoch)

    def close(self) -> None:
        if self._tracked is not None:
            self._tracked.finish(exit_code=int(_is_failure(sys.exception())))

    def _log(self, group: str, values: Mapping[str, float | None], epoch: int) -> None:
        if self._tracked is not None:
            named = {f"{group}/{name}": value for name, value in values.items()}
            self._tracked.log({**named, "epoch": epoch}, step=self._global_step)


def _run_id(run: Run) -> str:
    """The same after a restart. Trainings that share a config file differ in `model`."""
    paths = [*run.config.files, run.job.saving.model or "."]
    facts = [run.job.task, *map(os.path.abspath, paths)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _is_failure(error: BaseException | None) -> bool:
    if isinstance(error, SystemExit):
        return bool(error.code)
    return error is not None and not isinstance(error, Stopped)
