"""`stop_for_resubmission_when_low_time_left`: stops between epochs if the next would outlast the Slurm job."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping

from returnn_core import Config
from returnn_core.kit import log
from returnn_core_training.job import Job
from returnn_core_training.observers.interface import Observer, Pass, Run


def observe(config: Config) -> Observer | None:
    if "SLURM_JOB_ID" in os.environ:
        return _TimeLimit()
    return None


class _TimeLimit(Observer):
    def run_started(self, run: Run) -> None:
        self._run = run
        self._epoch_began = time.monotonic()
        self._has_trained = False

    def pass_started(self, current: Pass) -> None:
        self._has_trained |= current.training

    def epoch_scored(self, epoch: int, scores: Mapping[str, float]) -> None:
        needed = time.monotonic() - self._epoch_began
        self._epoch_began = time.monotonic()
        job = self._run.job
        if self._run.rank != 0 or not job.resubmission.stop_for_resubmission_when_low_time_left:
            return
        if not self._has_trained or epoch >= job.general.num_epochs:
            return
        left = slurm_seconds_left()
        if left is not None and left < job.resubmission.stop_for_resubmission_safety_factor * needed:
            log.info("The job has %.0f s left and an epoch takes %.0f s, so the training stops here.", left, needed)
            self._run.request_stop()


def ask_for_resubmission(job: Job, process_group: int) -> None:
    """Interrupts the job manager's worker, if the job wants that. Call it once a stopped training has saved all.

    To Sisyphus, a command that ends with the status of a signal has failed. It submits a job again only if the
    worker around the command is interrupted itself. `process_group` is the one in which that command was started.
    """
    if "SLURM_JOB_ID" not in os.environ or not job.resubmission.stop_for_resubmission_when_low_time_left:
        return
    if not _is_the_command(job.config):  # A program that calls us gets the status, and decides for itself.
        return
    log.info("Interrupting the process group %d, so that the job is submitted again.", process_group)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.killpg(process_group, signal.SIGINT)


def _is_the_command(config: Config) -> bool:
    """Whether this process was started to run the config."""
    arguments = {os.path.basename(argument) for argument in sys.argv[1:]}
    return any(os.path.basename(file) in arguments for file in config.files)


def slurm_seconds_left() -> float | None:
    """The time until Slurm ends this job. None outside of a job, without a limit, or if Slurm does not answer."""
    if "SLURM_JOB_ID" not in os.environ:
        return None
    end = os.environ.get("SLURM_JOB_END_TIME", "")
    if end.isdecimal():
        return int(end) - time.time()
    command = ["squeue", "--noheader", "--jobs", os.environ["SLURM_JOB_ID"], "--format", "%L"]
    try:
        text = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("Cannot ask Slurm for the time left: %s", error)
        return None
    match = re.match(r"\s*(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)
    if not match:  # Or "UNLIMITED".
        return None
    return sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
