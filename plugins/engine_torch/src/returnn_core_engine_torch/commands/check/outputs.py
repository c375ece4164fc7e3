"""What a run writes: whether it could, without trying."""

import os
from typing import Any

from returnn_core import Config, UserError
from returnn_core.kit import VERBOSITY_LEVELS
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.commands.check.datasets import changed
from returnn_core_engine_torch.commands.check.findings import Findings
from returnn_core_engine_torch.observers import lovely_tensors, stall, tensorboard


def check_outputs(config: Config, task: str, findings: Findings) -> None:
    """Observers of other plugins are left out, as they may write or connect when they start."""
    for file in config.list("log"):
        if file != "stdout":
            findings.attempt(_require_log_file, file)
    findings.attempt(_check_verbosity, config)
    for try_options in (stall.patience_seconds, lovely_tensors.observe, tensorboard.observe):
        findings.attempt(try_options, changed(config, dry_run=True, torch_distributed=None))
    if task != "train":
        return
    for key in ("model", "learning_rate_file"):
        if path := findings.attempt(settings.output_path, config, key):
            findings.attempt(_require_folder, path, key)


def _check_verbosity(config: Config) -> None:
    if (verbosity := settings.count(config, "log_verbosity", 3, least=0)) >= len(VERBOSITY_LEVELS):
        raise UserError(f"log_verbosity is {verbosity}. Use a number from 0 to 5.")


def _require_log_file(file: Any) -> None:
    if not isinstance(file, str | os.PathLike):
        raise UserError(f"The config key 'log' has {file!r:.80}. Use a list of file names.")
    if not os.path.exists(file):
        _require_folder(os.fspath(file), "log")
    elif os.path.isdir(file) or not os.access(file, os.W_OK):
        raise UserError(f"log is {file}, which is no file that you can write to. Change either.")


def _require_folder(output: str, key: str) -> None:
    folder = os.path.dirname(os.path.abspath(output))
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)):
        raise UserError(f"{key} is {output}, but {folder} is no folder that you can write to. Change either.")
