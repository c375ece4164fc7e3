"""The log's lines for steps and passes."""

import logging
import time
from collections.abc import Mapping

from returnn_core import Config
from returnn_core.kit import log
from returnn_core_engine_torch.observers.interface import Observer, Pass, Run, Step

_PROGRESS_SECONDS = 60  # Below verbosity 5, a step gets a line this often if details are asked for.


def observe(config: Config) -> Observer:
    return _Log(config.is_true("log_batch_size"), config.is_true("torch_log_memory_usage"))


def wants_details(config: Config) -> bool:
    """Lines for steps then take the place of the lines of progress."""
    return config.is_true("log_batch_size") or config.is_true("torch_log_memory_usage")


class _Log(Observer):
    def __init__(self, shows_sizes: bool, shows_memory: bool) -> None:
        self._shows_sizes, self._shows_memory = shows_sizes, shows_memory
        self._device, self._last_line, self._last_seconds = "cpu", 0.0, 0.0
        self._rank, self._whose = 0, ""

    def run_started(self, run: Run) -> None:
        self._device, self._rank = run.device, run.rank
        self._whose = f" on rank {run.rank}" if run.num_ranks > 1 else ""  # Ranks share standard output.

    def pass_started(self, current: Pass) -> None:
        self._last_line, self._last_seconds = time.monotonic(), current.seconds

    def step_ended(self, current: Pass, step: Step) -> None:
        seconds, self._last_seconds = current.seconds - self._last_seconds, current.seconds
        is_due = (self._shows_sizes or self._shows_memory) and time.monotonic() - self._last_line > _PROGRESS_SECONDS
        if is_due or log.isEnabledFor(logging.DEBUG):
            self._last_line = time.monotonic()
            log.info("%s", self._step_line(current, step, seconds))

    def pass_ended(self, current: Pass) -> None:
        facts = [f"{current.steps} steps{self._whose} in {current.seconds:.1f} s"]
        facts.append(f"waiting for data {current.waiting_seconds / max(current.seconds, 1e-9):.1%}")
        padding = [f"{1 - current.frames[key] / n:.1%} of {key}" for key, n in current.padded_frames.items() if n]
        facts += [f"padding {' and '.join(padding)}"] if padding else []
        parts = [_values(current.scores), ", ".join(facts + self._memory())]
        log.info("Epoch %d, %s: %s", current.epoch, current.dataset_name, "; ".join(filter(None, parts)))

    def checkpoint_saved(self, path: str) -> None:
        if not self._rank:
            log.info("Saved %s", path)

    def _step_line(self, current: Pass, step: Step, seconds: float) -> str:
        parts = [_values(step.losses)] if step.losses else []
        if step.learning_rate is not None:
            parts.append(f"rate {step.learning_rate:.4g}")
        if self._shows_sizes:
            parts.append(f"num_seqs {len(step.batch.tags)}")
            for key, lengths in step.batch.lengths.items():
                parts.append(f"max_size:{key} {lengths.max()}, sum_size:{key} {lengths.sum()}")
        parts += [*self._memory(), f"{seconds:.3f} s"]
        if done := current.complete_frac:
            parts.append(f"{done:.1%} done, {current.seconds * (1 - done) / done:.0f} s left")
        return (
            f"Epoch {current.epoch}, {current.dataset_name}, step {current.steps - 1}{self._whose}: {', '.join(parts)}"
        )

    def _memory(self) -> list[str]:
        if not (self._shows_memory and self._device.startswith("cuda")):
            return []
        import torch

        allocated, reserved = torch.cuda.max_memory_allocated(self._device), torch.cuda.memory_reserved(self._device)
        return [f"GPU memory {allocated / 2**30:.2f} GiB at the peak, {reserved / 2**30:.2f} GiB reserved"]


def _values(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.6g}" for name, value in values.items())
