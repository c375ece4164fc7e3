"""Facts about the running process."""

import functools
import os
import pwd
from typing import Any

from returnn_core.kit import log, start_log


def get_login_username() -> str:
    """The name of the process's user. In a container that lacks one, the uid."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def slurm_time_left_sec() -> int | None:
    """The seconds until Slurm ends this job. None outside of a job, or without a limit."""
    from returnn_core_training.observers import slurm_seconds_left

    seconds = slurm_seconds_left()
    return None if seconds is None else int(seconds)


@functools.cache
def _memory_watch() -> Any:
    from returnn_core_training.observers import MemoryWatch

    return MemoryWatch()


def watch_memory() -> None:
    """From now on, logs the memory of this process and its children whenever it has changed noticeably."""
    if not log.hasHandlers():
        start_log()  # A job's script that never set up the log.
    _memory_watch()
