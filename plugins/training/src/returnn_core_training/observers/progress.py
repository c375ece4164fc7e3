"""How far a pass and the whole training have come: a bar on a terminal, and a line each minute elsewhere."""

import logging
import time
from collections.abc import Mapping
from datetime import timedelta

from returnn_core import Config
from returnn_core.kit import Progress, log
from returnn_core_training.observers.interface import Observer, Pass, Run, Step
from returnn_core_training.observers.log import wants_details


def observe(config: Config) -> Observer:
    return _ProgressDisplay()


class _ProgressDisplay(Observer):
    def __init__(self) -> None:
        self._progress: Progress | None = None
        self._last: Step | None = None
        self._epochs_left = 0.0  # With the rest of the present one.
        self._pass_seconds: float | None = None  # What training on a whole epoch takes, judging by this one so far.
        self._other_seconds = 0.0  # What saving and evaluating took after the last.
        self._trained_at: float | None = None

    def run_started(self, run: Run) -> None:
        self._is_shown = run.rank == 0
        self._num_epochs = run.job.general.num_epochs if run.job.task == "train" else 1
        # The log's lines for steps say the same and more.
        self._lines = not (wants_details(run) or log.isEnabledFor(logging.DEBUG))

    def pass_started(self, current: Pass) -> None:
        self.close()
        if not self._is_shown:
            return
        title = f"Epoch {current.epoch}, {current.dataset_name}"
        if self._num_epochs > 1:
            title = f"Epoch {current.epoch} of {self._num_epochs}, {current.dataset_name}"
        self._progress = Progress(title, None, "steps", self._note, lines=self._lines)
        self._progress.start_at(current.steps)

    def step_ended(self, current: Pass, step: Step) -> None:
        if self._progress is not None:
            self._last = step
            self._progress.total = current.steps / current.complete_frac if current.complete_frac else None
            if current.training and current.complete_frac:
                self._epochs_left = self._num_epochs - current.epoch + 1 - current.complete_frac
                self._pass_seconds = current.seconds / current.complete_frac
            self._progress.update(current.steps)

    def pass_ended(self, current: Pass) -> None:
        self.close()
        if current.training:
            self._epochs_left = self._num_epochs - current.epoch
            self._pass_seconds = current.seconds
            self._trained_at = time.monotonic()

    def epoch_scored(self, epoch: int, scores: Mapping[str, float]) -> None:
        if self._trained_at is not None:
            self._other_seconds = time.monotonic() - self._trained_at

    def close(self) -> None:
        if self._progress is not None:
            self._progress.close()
        self._progress = self._last = None

    def _note(self) -> str:
        if self._last is None:
            return ""
        parts = []
        if self._num_epochs > 1 and self._pass_seconds is not None:  # First, as a narrow terminal drops the last parts.
            seconds = self._epochs_left * (self._pass_seconds + self._other_seconds)
            parts.append(f"{timedelta(seconds=round(seconds))} left in all")
        parts += [f"{name} {value:.4g}" for name, value in self._last.losses.items()]
        if self._last.learning_rate is not None:
            parts.append(f"lr {self._last.learning_rate:.3g}")
        return ", ".join(parts)
