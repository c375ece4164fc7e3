"""Sisyphus's settings for the test: one machine, no waiting, and jobs that believe they run under Slurm."""

import os

WAIT_PERIOD_BETWEEN_CHECKS = WAIT_PERIOD_CACHE = 1
WAIT_PERIOD_JOB_FS_SYNC = WAIT_PERIOD_JOB_CLEANUP = WAIT_PERIOD_MTIME_OF_INPUTS = 1
PLOGGING_INTERVAL = PLOGGING_UPDATE_FILE_PERIOD = 1
JOB_AUTO_CLEANUP = CLEANUP_ENVIRONMENT = False

os.environ["SLURM_JOB_ID"] = "1"


def engine():
    from sisyphus.localengine import LocalEngine  # Sisyphus reads this file while it is being imported.

    return LocalEngine(cpus=2, mem=64)
