"""`use_tensorboard`: losses, rates and the epochs' scores as TensorBoard scalars."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from returnn_core import Config, UserError
from returnn_core.kit import check_options, log
from returnn_core_engine_torch.job.observers import LOG_INTERVAL, ObserverKeys, TrackerOptions
from returnn_core_training.observers import Observer, Pass, Run, Step


def observe(config: Config) -> Observer | None:
    """Checks the options. Nothing is written before the run starts."""
    keys = ObserverKeys.parse(config)
    if not keys.use_tensorboard:
        if config.typed_value("tensorboard_opts") and not config.has("use_tensorboard"):
            log.warning("tensorboard_opts has no effect by itself. Add use_tensorboard = True.")
        return None
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise UserError(f"use_tensorboard needs TensorBoard ({error}). Run: pip install tensorboard") from None
    check_options(SummaryWriter, keys.tensorboard_opts.arguments, "tensorboard_opts", also=[LOG_INTERVAL])
    return _TensorBoard(SummaryWriter, keys.tensorboard_opts)


class _TensorBoard(Observer):
    def __init__(self, writer_class: Callable[..., Any], options: TrackerOptions) -> None:
        self._writer_class = writer_class
        self._options = options
        self._arguments: dict[str, Any] | None = None  # Only rank 0 of a run that writes files has them.
        self._writer: Any = None
        self._global_step = 0
        self._continues = False  # Whether a restart writes to the same folder.
        self._unwritten: dict[int, Mapping[str, float]] = {}  # The scores of epochs that end before the first step.

    def run_started(self, run: Run) -> None:
        if run.rank != 0 or run.job.saving.dry_run:
            return
        self._arguments = dict(self._options.arguments)
        if not run.job.saving.model:  # Without checkpoints, each run is a new one.
            return
        self._continues = True
        if not self._arguments.get("log_dir"):
            name = re.sub(r"\W+", "_", os.path.relpath(run.job.saving.model)).strip("_")
            self._arguments["log_dir"] = os.path.join("runs", name + self._arguments.get("comment", ""))

    def step_ended(self, current: Pass, step: Step) -> None:
        self._global_step = step.global_step
        if self._writer is None:
            self._open(self._first_void_step(step))
        if current.training and step.global_step % self._options.interval == 0:
            self._add("train", {**step.losses, "learning_rate": step.learning_rate}, step.global_step)

    def pass_ended(self, current: Pass) -> None:
        if not current.training:
            self._add(current.dataset_name, current.scores, self._global_step)

    def epoch_scored(self, epoch: int, scores: Mapping[str, float]) -> None:
        self._unwritten[epoch] = scores
        if self._writer is not None:
            self._write_epochs()

    def close(self) -> None:
        if self._writer is None and self._unwritten:
            self._open(None)
        if self._writer is not None:
            self._writer.close()

    def _first_void_step(self, first: Step) -> int | None:
        """From where on a killed run's points are dropped. The evaluation at the step of its save still holds."""
        if not self._continues:
            return None
        if first.global_step == 0:  # Nothing was saved. TensorBoard also needs this mark to heed the next one.
            return 0
        return first.global_step + 1

    def _open(self, purge_step: int | None) -> None:
        if self._arguments is None:
            return
        try:
            self._writer = self._writer_class(**{"purge_step": purge_step, **self._arguments})
        except OSError as error:
            raise UserError(
                f"Cannot write to {error.filename}: {error.strerror}. Set another log_dir in tensorboard_opts."
            ) from None
        self._write_epochs()

    def _write_epochs(self) -> None:
        for epoch, scores in self._unwritten.items():
            self._add("epoch", scores, epoch)
        self._unwritten = {}
        self._writer.flush()

    def _add(self, group: str, values: Mapping[str, float | None], step: int) -> None:
        if self._writer is not None:
            for name, value in values.items():
                self._writer.add_scalar(f"{group}/{name}", value, step)
