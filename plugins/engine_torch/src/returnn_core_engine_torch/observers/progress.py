"""How far a pass has come: a bar on a terminal, and a line each minute elsewhere."""

import logging

from returnn_core import Config
from returnn_core.kit import Progress, log
from returnn_core_engine_torch.distributed.launch import is_leader
from returnn_core_engine_torch.observers.interface import Observer, Pass, Step
from returnn_core_engine_torch.observers.log import wants_details


def observe(config: Config) -> Observer | None:
    if not is_leader(config):
        return None
    return _Progress(lines=not (wants_details(config) or log.isEnabledFor(logging.DEBUG)))


class _Progress(Observer):
    def __init__(self, lines: bool) -> None:
        self._lines = lines  # Off where the log has lines for steps, which say the same and more.
        self._progress: Progress | None = None
        self._last: Step | None = None

    def pass_started(self, current: Pass) -> None:
        self.close()
        title = f"Epoch {current.epoch}, {current.dataset_name}"
        self._progress = Progress(title, None, "steps", self._note, lines=self._lines)
        self._progress.start_at(current.steps)

    def step_ended(self, current: Pass, step: Step) -> None:
        if self._progress is not None:
            self._last = step
            self._progress.total = current.steps / current.complete_frac if current.complete_frac else None
            self._progress.update(current.steps)

    def pass_ended(self, current: Pass) -> None:
        self.close()

    def close(self) -> None:
        if self._progress is not None:
            self._progress.close()
        self._progress = self._last = None

    def _note(self) -> str:
        if self._last is None:
            return ""
        rate = [] if self._last.learning_rate is None else [f"lr {self._last.learning_rate:.3g}"]
        return ", ".join([*(f"{name} {value:.4g}" for name, value in self._last.losses.items()), *rate])
