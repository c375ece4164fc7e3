"""`use_tensorboard`: losses and rates as TensorBoard scalars."""

from returnn_core import Config, UserError
from returnn_core.kit import check_options
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.distributed.launch import is_leader
from returnn_core_engine_torch.observers.interface import Observer, Pass, Step


def observe(config: Config) -> Observer | None:
    wanted = config.is_true("use_tensorboard") and config.value("task", "train") == "train" and is_leader(config)
    return _TensorBoard(config) if wanted and not config.is_true("dry_run") else None


class _TensorBoard(Observer):
    def __init__(self, config: Config) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise UserError(f"use_tensorboard needs TensorBoard ({error}). Run: pip install tensorboard") from None
        options = settings.mapping(config.typed_value("tensorboard_opts"), "tensorboard_opts")
        interval = "log_every_n_train_steps"
        self._interval = settings.whole_number(options.pop(interval, 100), interval, 1)
        check_options(SummaryWriter, options, "tensorboard_opts", also=[interval])
        self._writer, self._global_step = SummaryWriter(**options), 0  # type: ignore[no-untyped-call, unused-ignore]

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
