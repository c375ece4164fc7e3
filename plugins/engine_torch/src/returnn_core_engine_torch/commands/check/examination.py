"""The order of the checks."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from returnn_core import Config, UserError
from returnn_core.kit import Batching, get_registry, load_config, misspelt_keys, suggest
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.commands.check.datasets import changed, classes_by_key, fit_extern_data, open_datasets
from returnn_core_engine_torch.commands.check.findings import Findings
from returnn_core_engine_torch.commands.check.model import ModelCheck
from returnn_core_engine_torch.commands.check.outputs import check_outputs
from returnn_core_engine_torch.commands.check.step import run_step
from returnn_core_engine_torch.commands.check.survey import Survey
from returnn_core_engine_torch.data.extern_data import templates
from returnn_core_engine_torch.distributed.options import read_options
from returnn_core_engine_torch.forwarding import forward_batching, forward_callback

_STEPS = {"train": "train_step", "eval": "train_step", "forward": "forward_step"}


def examine(
    files: Sequence[str], overrides: Sequence[tuple[str, str]], findings: Findings, *, deep: bool, step: bool
) -> dict[str, Any]:
    """What there is to say besides the findings."""
    report: dict[str, Any] = {"task": None, "datasets": {}, "model": None, "steps": {}}
    if (config := findings.attempt(load_config, files, overrides)) is None:
        return report
    for key, known in misspelt_keys(config).items():
        findings.fault(f"Nothing reads the config key {key!r}. Did you mean {known!r}?")
    if callback := config.typed_value("startup_callback"):
        findings.attempt(callback, config=config)
    task = report["task"] = config.value("task", "train")
    findings.attempt(_require_backend, config)
    if findings.attempt(_has_data, config, task):
        with ExitStack() as resources:
            findings.attempt(_Examination(config, task, findings, resources).run, report, deep, step)
    return report


def _require_backend(config: Config) -> None:
    if not (backend := config.value("backend", "")):
        raise UserError('The config names no backend. Add the line: backend = "torch"')
    if backend != "torch":
        get_registry().find("engines", backend)
        raise UserError(f"The backend is {backend!r}, but this command checks configs for 'torch' only.")


def _has_data(config: Config, task: str) -> bool:
    tasks = ["nop", *get_registry().find("engines", "torch")]
    tasks += [f"config:{key}" for key, value in config.typed_dict.items() if callable(value)] if ":" in task else []
    if task not in tasks:
        raise UserError(f"There is no task {task!r}. {suggest(task, tasks)}")
    return task in _STEPS


class _Examination:
    def __init__(self, config: Config, task: str, findings: Findings, resources: ExitStack) -> None:
        self._config, self._task, self._findings, self._resources = config, task, findings, resources

    def run(self, report: dict[str, Any], deep: bool, step: bool) -> None:
        config, task, findings = self._config, self._task, self._findings
        findings.attempt_each_key(settings.refuse_unsupported, changed(config))
        findings.attempt(read_options, config)
        check_outputs(config, task, findings)
        has_step = findings.attempt(settings.required_callback, config, _STEPS[task], "model, extern_data")
        last_epoch = (findings.attempt(settings.count, config, "num_epochs", 5) or 1) if task == "train" else 1
        if task == "forward":
            findings.attempt(self._check_forward_callback)
            findings.attempt(templates, config.typed_value("model_outputs"), "model_outputs")
        for_training = self._batching(train=True) if task == "train" else None
        datasets = open_datasets(config, task, findings, self._resources)
        for_others = self._batching(train=False) if task != "train" or datasets.keys() - {"train"} else None
        fits = fit_extern_data(config, datasets, task, findings)
        surveys = {}
        for name, dataset in datasets.items():
            batching = for_training if name == task == "train" else for_others
            surveys[name] = Survey(dataset, batching, classes_by_key(config, dataset, task), findings)
            surveys[name].run(last_epoch, deep)
            report["datasets"][name] = surveys[name].summary()
        model = ModelCheck(config, task, last_epoch, findings, self._resources)
        model.run(datasets if fits else {}, on_device=step)
        report["model"] = model.summary()
        if step:
            report["steps"] = self._steps(model, surveys if fits and has_step else {})

    def _batching(self, train: bool) -> Batching | None:
        """None if it has a fault, as figures for other settings than the user's would mislead."""
        trial = changed(self._config)
        build = forward_batching if self._task == "forward" else lambda own: Batching.from_config(own, train=train)
        if (batching := self._findings.attempt(build, trial)) is None:
            self._findings.attempt_each_key(build, trial)
        return batching

    def _check_forward_callback(self) -> None:
        """A class or a factory is not called, as it may open the files that a real run writes."""
        given = settings.required(self._config, "forward_callback", "a ForwardCallback, which receives the results")
        if isinstance(given, type) or not callable(given):
            forward_callback(lambda: given)

    def _steps(self, model: ModelCheck, surveys: dict[str, Survey]) -> dict[str, Any]:
        findings, steps = self._findings, {}
        if self._task == "forward" and self._config.is_true("forward_init_hook"):
            findings.warn("No step is run, as it needs forward_init_hook, which may write over the files of a run.")
            return {}
        ran = False
        for name, survey in surveys.items():
            training, largest = name == self._task == "train", survey.counts.largest
            if model.runner and survey.batching and largest and (model.updater or not training):
                updater, ran = model.updater if training else None, True
                if result := findings.attempt(run_step, model.runner, updater, name, survey.batching, largest):
                    steps[name] = result
        if not ran:
            findings.warn("No step is run, as the model or its data is not ready for one.")
        return steps
