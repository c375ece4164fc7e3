"""Where the run would start, and with which learning rate. Nothing is locked or repaired."""

import os

import attrs

from returnn_core import UserError
from returnn_core_training.check.findings import Findings
from returnn_core_training.checkpoints import FileFormat
from returnn_core_training.job import Job
from returnn_core_training.resume import CheckpointManager, StartState, find_inference_start
from returnn_core_training.resume.finding import from_file
from returnn_core_training.scores import History, RateSchedule, read_epochs


def check_start(job: Job, file_format: FileFormat, findings: Findings) -> tuple[StartState, float]:
    """The start state and the next rate. What has a fault is replaced by that of a new training."""
    if job.task != "train":
        return findings.attempt(find_inference_start, job, file_format) or StartState(), 0.0
    manager = CheckpointManager(job, file_format, writes=False)
    start = findings.attempt(_training_start, job, manager, findings) or StartState()
    return start, findings.attempt(_next_rate, job, manager.history, start) or 0.0


def _training_start(job: Job, manager: CheckpointManager, findings: Findings) -> StartState:
    if manager.store is not None and manager.is_trained():
        final = manager.store.checkpoint(job.general.num_epochs)
        return attrs.evolve(from_file(str(final), final.file_format), finished_epochs=final.epoch)
    start = manager.find_start()
    findings.attempt(manager.restore_history, start)
    score_file = manager.history.path
    if score_file and os.path.isfile(score_file):
        try:
            read_epochs(score_file)
        except UserError as error:
            findings.warn(f"{error} Training would set this file aside.")
    return start


def _next_rate(job: Job, history: History, start: StartState) -> float:
    schedule = RateSchedule(job.rates, job.newbob)
    schedule.add_listed(history.epochs, history.path)
    epoch = start.finished_epochs + 1
    base_rate = schedule.base_rate(history.epochs, epoch)
    return max(schedule.effective_rate(base_rate, epoch, start.global_step, 0.0), 0.0)
