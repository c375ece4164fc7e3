"""What a run writes: whether it could, without trying."""

import os

from returnn_core import UserError
from returnn_core_training.check.findings import Findings
from returnn_core_training.job import Job


def check_outputs(job: Job, findings: Findings) -> None:
    for file in job.monitoring.log:
        findings.attempt(_require_log_file, file)
    if job.task != "train":
        return
    if job.saving.model:
        findings.attempt(_require_folder, job.saving.model, "model")
    if job.scores.learning_rate_file:
        findings.attempt(_require_folder, job.scores.learning_rate_file, "learning_rate_file")


def _require_log_file(file: str) -> None:
    if not os.path.exists(file):
        _require_folder(file, "log")
    elif os.path.isdir(file) or not os.access(file, os.W_OK):
        raise UserError(f"log is {file}, which is no file that you can write to. Change either.")


def _require_folder(output: str, key: str) -> None:
    folder = os.path.dirname(os.path.abspath(output))
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)):
        raise UserError(f"{key} is {output}, but {folder} is no folder that you can write to. Change either.")
