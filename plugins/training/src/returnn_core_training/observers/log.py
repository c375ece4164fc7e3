"""The log's lines for steps and passes."""

import logging
import time
from collections.abc import Mapping

from returnn_core import Config
from returnn_core.kit import log
from returnn_core_training.observers.interface import Observer, Pass, Run, Step

_PROGRESS_SECONDS = 60  # Below verbosity 5, a step gets a line this often if details are asked for.


def observe(config: Config) -> Observer:
    return _Log()


def wants_details(run: Run) -> bool:
    """Lines for steps then take the place of the lines of progress."""
    return run.job.monitoring.log_batch_size or run.describe_memory is not None


class _Log(Observer):
    def run_started(self, run: Run) -> None:
        self._run = run
        self._whose = f" on rank {run.rank}" if run.num_ranks > 1 else ""  # Ranks share standard output.

    def pass_started(self, current: Pass) -> None:
        self._last_line = time.monotonic()
        self._last_seconds = current.seconds

    def step_ended(self, current: Pass, step: Step) -> None:
        seconds = current.seconds - self._last_seconds
        self._last_seconds = current.seconds
        is_due = wants_details(self._run) and time.monotonic() - self._last_line > _PROGRESS_SECONDS
        if is_due or log.isEnabledFor(logging.DEBUG):
            self._last_line = time.monotonic()
            log.info("%s", self._step_line(current, step, seconds))

    def pass_ended(self, current: Pass) -> None:
        facts = [f"{current.steps} steps{self._whose} in {current.seconds:.1f} s"]
        facts.append(f"waiting for data {current.waiting_seconds / max(current.seconds, 1e-9):.1%}")
        padding = [f"{1 - current.frames[key] / n:.1%} of {key}" for key, n in current.padded_frames.items() if n]
        if padding:
            facts.append(f"padding {' and '.join(padding)}")
        parts = [_values(current.scores), ", ".join(facts + self._memory())]
        log.info("Epoch %d, %s: %s", current.epoch, current.dataset_name, "; ".join(filter(None, parts)))

    def checkpoint_saved(self, path: str) -> None:
        if self._run.rank == 0:
            log.info("Saved %s", path)

    def _step_line(self, current: Pass, step: Step, seconds: float) -> str:
        parts = [_values(step.losses)] if step.losses else []
        if step.learning_rate is not None:
            parts.append(f"rate {step.learning_rate:.4g}")
        if self._run.job.monitoring.log_batch_size:
            parts.append(f"num_seqs {len(step.batch.tags)}")
            for key, lengths in step.batch.lengths.items():
                parts.append(f"max_size:{key} {lengths.max()}, sum_size:{key} {lengths.sum()}")
        parts += [*self._memory(), f"{seconds:.3f} s"]
        done = current.complete_frac
        if done:
            parts.append(f"{done:.1%} done, {current.seconds * (1 - done) / done:.0f} s left")
        return (
            f"Epoch {current.epoch}, {current.dataset_name}, step {current.steps - 1}{self._whose}: {', '.join(parts)}"
        )

    def _memory(self) -> list[str]:
        if self._run.describe_memory is None:
            return []
        text = self._run.describe_memory()
        if text:
            return [text]
        return []


def _values(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.6g}" for name, value in values.items())
