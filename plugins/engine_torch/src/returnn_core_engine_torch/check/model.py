"""What only torch can tell about a job. The model and the optimizer are built, and nothing is written."""

from collections.abc import Mapping
from typing import Any

import attrs
import torch

from returnn_core.kit import error_context
from returnn_core_engine_torch.check.fitting import find_fitting_limit
from returnn_core_engine_torch.check.step import TrialSteps
from returnn_core_engine_torch.checkpoints.file_format import TORCH_FILES
from returnn_core_engine_torch.checkpoints.resume_entry import ENTRY, read_entry
from returnn_core_engine_torch.device import Precision, choose_device, wanted_device
from returnn_core_engine_torch.forwarding import require_callback_methods
from returnn_core_engine_torch.job import TorchJob
from returnn_core_engine_torch.job.preload import PreloadEntry
from returnn_core_engine_torch.observers import lovely_tensors, tensorboard, wandb
from returnn_core_engine_torch.optimization.optimizer import build_optimizer
from returnn_core_engine_torch.optimization.updater import Updater
from returnn_core_engine_torch.runner import Runner
from returnn_core_engine_torch.weights.model import count_parameters
from returnn_core_training.check import Examination, ModelReport
from returnn_core_training.observers import Observers, check_observer
from returnn_core_training.resume import StartState

_CPU = torch.device("cpu")
# Takes the place of faulty entries, so that what they would have supplied is not missed.
_KEEP_INITIAL_VALUES = PreloadEntry(place="", filename=None, init_for_train="always")


def check_model(examination: Examination[TorchJob]) -> ModelReport | None:
    job, findings = examination.job, examination.findings
    _check_observers(examination)
    _check_forward_callback(examination)
    _check_accumulation(examination)
    device = _device(examination)

    entries = _sound_preload_entries(examination)
    runner = _runner(examination, device, examination.start, entries)
    weights_fit = runner is not None
    if runner is None and (examination.start.weights or entries):
        runner = _runner(examination, device, StartState(), ())  # For the checks that need any model.

    updater = None
    if job.task == "train" and "optimizer" not in examination.faulty_keys:
        updater = _updater(examination, runner)
    if updater is not None and weights_fit:
        findings.attempt(_restore, updater, examination.start)

    trials = _trial_steps(examination, runner, updater)
    if runner is None:
        return None
    report = ModelReport(class_name=type(runner.users_model).__name__, parameters=count_parameters(runner.model))
    return _with_steps(report, trials, examination)


def _trial_steps(
    examination: Examination[TorchJob], runner: Runner | None, updater: Updater | None
) -> dict[str, TrialSteps]:
    """For each dataset on which a step is to be run."""
    job, findings = examination.job, examination.findings
    if not examination.runs_step:
        return {}
    if job.forward.forward_init_hook:
        findings.warn("No step is run, as it needs forward_init_hook, which may write over the files of a run.")
        return {}
    updaters: dict[str, Updater | None] = dict.fromkeys(examination.plans)
    if job.task == "train" and "train" in updaters:
        updaters["train"] = updater
        if updater is None:
            del updaters["train"]
    if runner is None or not updaters or examination.faulty_keys & {"train_step", "forward_step"}:
        findings.warn("No step is run, as the model or its data is not ready for one.")
        return {}
    if job.batches.training.grouping or job.batches.inference.grouping:
        findings.warn("torch_batching is a function, so the step runs on the first batch and not on the largest.")
    return {name: TrialSteps(runner, own, name) for name, own in updaters.items()}


def _with_steps(
    report: ModelReport, trials: Mapping[str, TrialSteps], examination: Examination[TorchJob]
) -> ModelReport:
    findings, plans = examination.findings, examination.plans
    steps = {}
    for name, trial in trials.items():
        step = findings.attempt(trial.run, plans[name].largest)
        if step is not None:
            steps[name] = step
    fitting = None
    first = next(iter(trials), None)  # The training set, if the task has one.
    if first is not None and trials[first].device.type == "cuda":
        fitting = findings.attempt(find_fitting_limit, trials[first], first, plans[first])
    return attrs.evolve(report, steps=steps, fitting=fitting)


def _check_accumulation(examination: Examination[TorchJob]) -> None:
    keys, plan = examination.job.updates, examination.plans.get("train")
    needed = keys.accum_grad_multiple_step
    if plan is None or plan.batches_per_epoch is None or callable(needed):
        return
    if plan.batches_per_epoch < needed and examination.job.task == "train":
        examination.findings.warn(
            f"An epoch has {plan.batches_per_epoch} batches, but accum_grad_multiple_step is {needed}, so the weights "
            "would never be updated. Lower it or batch_size, or use more data per epoch."
        )


def _check_observers(examination: Examination[TorchJob]) -> None:
    """Those of other plugins are left out, as they may write or connect when they are made."""
    if "tensorboard_opts" not in examination.faulty_keys:
        examination.findings.attempt(lovely_tensors.observe, examination.job.config)
        examination.findings.attempt(tensorboard.observe, examination.job.config)
    if "wandb_opts" not in examination.faulty_keys:
        examination.findings.attempt(wandb.observe, examination.job.config)
    for given in examination.job.monitoring.observers:
        examination.findings.attempt(check_observer, given)


def _check_forward_callback(examination: Examination[TorchJob]) -> None:
    """A class or a factory is not called, as it may open the files that a real run writes."""
    given = examination.job.forward.forward_callback
    if given is not None and (isinstance(given, type) or not callable(given)):
        examination.findings.attempt(require_callback_methods, given)


def _device(examination: Examination[TorchJob]) -> torch.device:
    """The CPU, unless a step is run. A job is often checked on a machine without the GPU that it is going to get."""
    name = wanted_device(examination.job.device)
    cuda, mps = torch.cuda.is_available(), torch.backends.mps.is_available()
    gpus = {"gpu": cuda or mps, "cuda": cuda, "mps": mps}
    kind = (name or "").partition(":")[0]
    if not examination.runs_step:
        if name is not None and kind not in gpus:
            examination.findings.attempt(choose_device, name)
        return _CPU
    if kind in gpus and not gpus[kind]:
        examination.findings.warn(f"The device is {name!r}, which this machine lacks. The step runs on the CPU.")
        return _CPU
    return examination.findings.attempt(choose_device, name) or _CPU


def _sound_preload_entries(examination: Examination[TorchJob]) -> tuple[PreloadEntry, ...]:
    """Those with a fault are left out, so that the others get as far as the model."""
    job, findings = examination.job, examination.findings
    sound = []
    for entry in job.model.preload_from_files:
        for warning in entry.warnings:
            findings.fault(warning)
        is_read = entry.filename is not None and entry.applies(job.task == "train", examination.start.is_resumed)
        if not is_read or findings.attempt(_is_readable, entry):
            sound.append(attrs.evolve(entry, warnings=()))
    if len(sound) < len(job.model.preload_from_files) or "preload_from_files" in examination.faulty_keys:
        sound.append(_KEEP_INITIAL_VALUES)
    return tuple(sound)


def _is_readable(entry: PreloadEntry) -> bool:
    with error_context(entry.place):
        TORCH_FILES.read_verified(TORCH_FILES.model_path(entry.filename))
    return True


def _runner(
    examination: Examination[TorchJob], device: torch.device, start: StartState, entries: tuple[PreloadEntry, ...]
) -> Runner | None:
    if "get_model" in examination.faulty_keys:
        return None
    job = attrs.evolve(examination.job, model=attrs.evolve(examination.job.model, preload_from_files=entries))
    return examination.findings.attempt(
        Runner, job, examination.datasets, start, examination.resources, device=device, observers=Observers()
    )


def _updater(examination: Examination[TorchJob], runner: Runner | None) -> Updater | None:
    job, findings = examination.job, examination.findings
    precision = runner.precision if runner else Precision(job.device, _CPU)
    scaler = findings.attempt(precision.new_scaler)
    if runner is None:
        findings.attempt(_try_optimizer_alone, job.updates.optimizer)
        return None
    return findings.attempt(Updater, job.updates, runner.model, runner.team, scaler, examination.learning_rate)


def _try_optimizer_alone(options: Mapping[str, Any]) -> None:
    """On a stand-in for a model that cannot be built, and so without the options that look into the model."""
    plain = {key: value for key, value in options.items() if not key.startswith(("weight_decay_", "param_groups_"))}
    build_optimizer(plain, torch.nn.Linear(1, 1), 1.0)


def _restore(updater: Updater, start: StartState) -> None:
    if not start.optimizer:
        return
    name = f"The optimizer state of {start.path}"
    extras = None
    if start.optimizer.get(ENTRY) is not None:
        extras, _ = read_entry(start.optimizer[ENTRY], name)
    with error_context(name):
        updater.restore(start.optimizer, extras, start.weights)
