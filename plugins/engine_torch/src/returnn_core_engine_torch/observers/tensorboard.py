"""`use_tensorboard`: losses and rates as TensorBoard scalars."""

from collections.abc import Callable
from functools import partial
from typing import Any

from returnn_core import Config, UserError
from returnn_core.kit import check_options
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.distributed.launch import is_leader
from returnn_core_engine_torch.observers.interface import Observer, Pass, Step

_INTERVAL = "log_every_n_train_steps"


def observe(config: Config) -> Observer | None:
    wanted = config.is_true("use_tensorboard") and config.value("task", "train") == "train" and is_leader(config)
    if not wanted:
        return None
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise UserError(f"use_tensorboard needs TensorBoard ({error}). Run: pip install tensorboard") from None
    options = settings.mapping(config.typed_value("tensorboard_opts"), "tensorboard_opts")
    interval = settings.whole_number(options.pop(_INTERVAL, 100), _INTERVAL, 1)
    check_options(SummaryWriter, options, "tensorboard_opts", also=[_INTERVAL])
    return None if config.is_true("dry_run") else _TensorBoard(partial(SummaryWriter, **options), interval)


class _TensorBoard(Observer):
    def __init__(self, open_writer: Callable[[], Any], interval: int) -> None:
        self._interval, self._global_step = interval, 0
        try:
            self._writer = open_writer()
        except OSError as error:
            raise UserError(
                f"Cannot write to {error.filename}: {error.strerror}. Set another log_dir in tensorboard_opts."
            ) from None

    def step_ended(self, current: Pass, step: Step) -> None:
        self._global_step = step.global_step
        if current.training and step.global_step % self._interval == 0:
            for name, value in {**step.losses, "learning_rate": step.learning_rate}.items():
                self._writer.add_scalar(f"train/{name}", value, step.global_step)

    def pass_ended(self, current: Pass) -> None:
        if not current.training:
            for name, value in current.scores.items():
                self._writer.add_scalar(f"{current.dataset_name}/{name}", value, self._global_step)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
