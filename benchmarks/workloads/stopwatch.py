"""Times a training from inside its steps, in the same way for each program."""

import statistics
import time
from collections.abc import Iterable

import torch

from benchmarks.workloads import job

_WARM_UP_STEPS = 2


class Stopwatch:
    def __init__(self) -> None:
        self._tags = job.Digest()
        self._starts: list[float] = []
        self._first_steps: list[int] = []  # Of the epochs after the first.

    def step_begins(self, tags: Iterable[str]) -> None:
        if len(self._starts) == _WARM_UP_STEPS:
            _wait_for_device()
        self._starts.append(time.monotonic())
        self._tags.add_tags(tags)

    def epoch_ends(self) -> None:
        self._first_steps.append(len(self._starts))

    def report(self) -> None:
        _wait_for_device()
        now, launched, starts = time.monotonic(), job.parameters()["launched"], self._starts
        timed = starts[_WARM_UP_STEPS:] or starts
        stalls = [starts[step] - starts[step - 1] for step in self._first_steps if 0 < step < len(starts)]
        job.report(
            wall=now - launched,
            cpu=job.tree_cpu_seconds(),
            first_step=starts[0] - launched,
            step=(now - timed[0]) / len(timed),
            stall=statistics.median(stalls or [0.0]),
            tree_memory=job.tree_memory(),
            tags=f"{self._tags} in {len(starts)} steps",
        )


def _wait_for_device() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
