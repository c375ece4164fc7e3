"""`stop_for_resubmission_when_low_time_left`: stops between epochs if the next would outlast the Slurm job."""

import os
import re
import subprocess
import time
from collections.abc import Mapping

from returnn_core import Config
from returnn_core.kit import log
from returnn_core_engine_torch.distributed.launch import is_leader
from returnn_core_engine_torch.observers.interface import Observer, Run

_SAFETY_FACTOR = 1.2


def observe(config: Config) -> Observer | None:
    wanted = config.is_true("stop_for_resubmission_when_low_time_left") and "SLURM_JOB_ID" in os.environ
    return _TimeLimit() if wanted and is_leader(config) else None


class _TimeLimit(Observer):
    def run_started(self, run: Run) -> None:
        self._run, self._epoch_began = run, time.monotonic()

    def epoch_ended(self, epoch: int, scores: Mapping[str, float]) -> None:
        needed, self._epoch_began = time.monotonic() - self._epoch_began, time.monotonic()
        if (left := _seconds_left()) is not None and left < _SAFETY_FACTOR * needed:
            log.info("The job has %.0f s left and an epoch takes %.0f s, so the training stops here.", left, needed)
            self._run.request_stop()


def _seconds_left() -> float | None:
    if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdecimal():
        return int(end) - time.time()
    command = ["squeue", "--noheader", "--jobs", os.environ["SLURM_JOB_ID"], "--format", "%L"]
    try:
        text = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("Cannot ask Slurm for the time left: %s", error)
        return None
    if not (match := re.match(r"\s*(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)):  # Or "UNLIMITED".
        return None
    return sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
