"""The settings, weights and optimizer of a run, tried with the engine's own parts on a config that writes nothing."""

import os
from contextlib import ExitStack
from typing import Any

import torch

from returnn_core import Config, Dataset, UserError
from returnn_core.kit import error_context
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.cleanup import Retention
from returnn_core_engine_torch.checkpoints.origin import Origin, inference_origin, is_trained, training_origin
from returnn_core_engine_torch.checkpoints.saver import Saver
from returnn_core_engine_torch.checkpoints.store import Store
from returnn_core_engine_torch.checkpoints.torch_files import model_path, read_verified
from returnn_core_engine_torch.commands.check.datasets import changed
from returnn_core_engine_torch.commands.check.findings import Findings
from returnn_core_engine_torch.device import Precision, choose_device
from returnn_core_engine_torch.optimization.optimizer import build_optimizer, optimizer_options
from returnn_core_engine_torch.optimization.updater import Updater
from returnn_core_engine_torch.runner import Runner
from returnn_core_engine_torch.scores.history import History
from returnn_core_engine_torch.scores.schedule import Schedule
from returnn_core_engine_torch.scores.score_file import Epochs, parse_epochs, read_epochs
from returnn_core_engine_torch.weights.preload import preload_entry


class ModelCheck:
    def __init__(self, config: Config, task: str, last_epoch: int, findings: Findings, resources: ExitStack) -> None:
        self.config = changed(config, dry_run=True, torch_distributed=None)
        self.runner: Runner | None = None
        self.updater: Updater | None = None
        self.origin = Origin()
        self._stored_epochs: Epochs = {}
        self._task, self._last_epoch, self._findings, self._resources = task, last_epoch, findings, resources

    def run(self, datasets: dict[str, Dataset], on_device: bool) -> None:
        """Without `datasets`, `extern_data` is left out."""
        config, findings = self.config, self._findings
        if not datasets:
            config.set("extern_data", {})
        self._choose_device(on_device)
        findings.attempt_each_key(lambda own: Precision(own, torch.device("cpu")), config)
        for key in ("epoch_start", "epoch_end"):
            findings.attempt_each_key(lambda own, key=key: settings.callback(own, key), config)  # type: ignore[misc]
        find_origin = self._training_origin if self._task == "train" else inference_origin
        self.origin = findings.attempt(find_origin, config) or Origin()
        self._check_preload_entries()
        self.runner = self._runner(config, datasets, self.origin)
        fits = self.runner is not None
        if not fits and (self.origin.weights or config.is_true("preload_from_files")):
            self.runner = self._runner(changed(config, preload_from_files=None), datasets, Origin())
        if self._task == "train":
            self._check_training(restore=fits)

    def summary(self) -> dict[str, Any] | None:
        if self.runner is None:
            return None
        sizes = [p.numel() for p in self.runner.model.parameters() if not torch.nn.parameter.is_lazy(p)]
        first_epoch = {"first_epoch": self.origin.finished_epochs + 1} if self._task == "train" else {}
        name = type(self.runner.users_model).__name__
        return {"class": name, "parameters": sum(sizes), "weights": self.origin.path, **first_epoch}

    def _runner(self, config: Config, datasets: dict[str, Dataset], origin: Origin) -> Runner | None:
        return self._findings.attempt(Runner, config, datasets, origin, self._resources, observed=False)

    def _choose_device(self, on_device: bool) -> None:
        """A job is often checked on a machine without the GPU that it is going to get."""
        name = os.environ.pop("PT_DEVICE", None) or self.config.value("device", None)
        self.config.set("device", name)
        cuda, mps = torch.cuda.is_available(), torch.backends.mps.is_available()
        is_present = {"gpu": cuda or mps, "cuda": cuda, "mps": mps}.get(str(name).partition(":")[0])
        if is_present is not None and not (on_device and is_present):
            if on_device:
                self._findings.warn(f"The device is {name!r}, which this machine lacks. The step runs on the CPU.")
            self.config.set("device", "cpu")
        elif (
            (name is None and not on_device) or not self._findings.attempt(choose_device, self.config) or not on_device
        ):
            self.config.set("device", "cpu")

    def _training_origin(self, config: Config) -> Origin:
        store = Store(prefix) if (prefix := config.value("model", None)) else None
        if store and config.value("start_epoch", "auto") == "auto" and is_trained(store, self._last_epoch):
            origin = inference_origin(changed(config, load=str(store.unit(self._last_epoch))))
            origin.finished_epochs = self._last_epoch
            return origin
        origin = training_origin(config, store, self._last_epoch)
        saved = parse_epochs(origin.manifest.scores, f"The manifest of {origin.path}") if origin.manifest else None
        history = History(config)
        self._findings.attempt(history.restore, saved, origin.finished_epochs)
        self._stored_epochs = history.epochs
        if history.path and os.path.isfile(history.path):
            try:
                read_epochs(history.path)
            except UserError as error:
                self._findings.warn(f"{error} Training would set this file aside.")
        return origin

    def _check_preload_entries(self) -> None:
        """Those with a fault are taken out, so that the others get as far as the model."""

        def is_sound(name: str, options: Any) -> bool:
            with error_context(place := f"preload_from_files[{name!r}]"):
                with self._findings.strictly():  # A misspelt option.
                    entry = preload_entry(options, place)
                if entry.filename is not None and entry.applies(self._task == "train", self.origin.is_resumed):
                    read_verified(model_path(entry.filename))
            return True

        given = self.config.typed_value("preload_from_files")
        entries = self._findings.attempt(settings.mapping, given, "preload_from_files") or {}
        sound = {name: own for name, own in entries.items() if self._findings.attempt(is_sound, name, own)}
        if len(sound) < len(entries):  # What they would have supplied must not be missed.
            sound[""] = {"filename": None, "init_for_train": "always"}
        self.config.set("preload_from_files", sound)

    def _check_training(self, restore: bool) -> None:
        config, findings, runner = self.config, self._findings, self.runner
        findings.attempt_each_key(Retention.from_config, config)
        rate = 1.0
        if schedule := findings.attempt_each_key(Schedule, config):
            first = self.origin.finished_epochs + 1
            schedule.add_listed(self._stored_epochs, config.value("learning_rate_file", None))
            base = findings.attempt(schedule.base_rate, self._stored_epochs, first) or 0.0
            rate = findings.attempt(schedule.effective_rate, base, first, self.origin.global_step, 0.0) or 0.0
        if runner is None:
            findings.attempt(_try_optimizer_alone, config)
            return
        own_optimizer = config.typed_value("optimizer")
        if updater := findings.attempt_each_key(lambda own: Updater(own, runner, max(rate, 0.0)), config):
            self.updater = updater
            findings.attempt_each_key(lambda own: Saver(own, None, runner, updater, History(own)), config)
            if restore and self.origin.optimizer and config.typed_value("optimizer") is own_optimizer:
                findings.attempt(self._restore, updater)

    def _restore(self, updater: Updater) -> None:
        with error_context(f"The optimizer state of {self.origin.path}"):
            updater.restore(self.origin.optimizer or {})


def _try_optimizer_alone(config: Config) -> None:
    """On a stand-in for a model that cannot be built, and so without the options that look into the model."""
    options = optimizer_options(config)
    plain = {key: value for key, value in options.items() if not key.startswith(("weight_decay_", "param_groups_"))}
    build_optimizer(plain, torch.nn.Linear(1, 1), 1.0)
