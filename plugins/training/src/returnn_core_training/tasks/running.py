"""From an engine's function to the result of a task."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

from returnn_core import Result
from returnn_core.kit import log
from returnn_core_training.checkpoints import CheckpointStore, FileFormat
from returnn_core_training.job import Job
from returnn_core_training.job.overrides import unread_overrides
from returnn_core_training.process.output import surviving_closed_output
from returnn_core_training.process.stopping import Stopped, exiting_on_signals
from returnn_core_training.resume import CheckpointManager
from returnn_core_training.tasks import supervisor

AnyJob = TypeVar("AnyJob", bound=Job)


def run_task(task: Callable[[AnyJob, ExitStack], Result], job: AnyJob) -> Result:
    """Calls `task(job, resources)` and closes the resources. If a signal stops it, the result has that status."""
    for warning in unread_overrides(job.config):
        log.warning("%s", warning)
    try:
        with ExitStack() as resources:
            return task(job, resources)
    except Stopped as stopped:
        return Result(status=stopped.status)


def run_training_task(
    task: Callable[[AnyJob, ExitStack], Result], job: AnyJob, file_format: FileFormat, *, may_supervise: bool = True
) -> Result:
    """`run_task` for a training. With `use_train_proc_manager`, it runs in a child process that is restarted."""
    if may_supervise and job.saving.model and supervisor.is_wanted(job):
        store = CheckpointStore(job.saving.model, file_format)
        manager = CheckpointManager(job, file_format, writes=False)
        return Result(status=supervisor.supervise(store, manager.has_ended))
    supervisor.follow_supervisor()
    with surviving_closed_output(), exiting_on_signals():  # Until the loop listens, there is nothing to save.
        return run_task(task, job)
