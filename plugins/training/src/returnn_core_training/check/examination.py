"""The order of the checks."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import attrs

from returnn_core import Dataset
from returnn_core.kit import find_backend, load_config, misspelt_keys
from returnn_core_training.check.datasets import classes_by_key, fit_extern_data, open_datasets
from returnn_core_training.check.engine import BatchPlan, CheckTask, Examination, ModelReport, find_check_task
from returnn_core_training.check.findings import Findings
from returnn_core_training.check.outputs import check_outputs
from returnn_core_training.check.start import check_start
from returnn_core_training.check.survey import Survey
from returnn_core_training.job import Job, Parser
from returnn_core_training.job.overrides import unread_overrides

_TASKS_WITH_DATA = ("train", "eval", "forward")


def examine(
    files: Sequence[str], overrides: Sequence[tuple[str, str]], findings: Findings, *, deep: bool, step: bool
) -> dict[str, Any]:
    """What there is to say besides the findings."""
    report: dict[str, Any] = {"task": None, "datasets": {}, "model": None, "steps": {}, "fitting": None}
    config = findings.attempt(load_config, files, overrides)
    if config is None:
        return report
    for key, known in misspelt_keys(config).items():
        findings.fault(f"Nothing reads the config key {key!r}. Did you mean {known!r}?")
    for warning in unread_overrides(config):
        findings.warn(warning)
    # Apart from loading, so that a fault in it hides no others.
    if config.typed_value("startup_callback"):
        findings.attempt(config.typed_value("startup_callback"), config=config)

    parser = Parser(config)
    report["task"] = parser.task
    backend = findings.attempt(find_backend, config)
    if parser.task not in _TASKS_WITH_DATA:
        return report
    engine = findings.attempt(find_check_task, backend)
    job_class = engine.job_class if engine else Job
    job = findings.attempt(job_class.read, parser)
    for fault in parser.faults:
        findings.fault(fault)
    if job is not None:
        with ExitStack() as resources:
            checks = _Checks(job, frozenset(parser.faulty_keys), findings, resources)
            findings.attempt(checks.run, engine, report, deep=deep, step=step)
    return report


@attrs.frozen
class _Checks:
    job: Job
    faulty_keys: frozenset[str]
    findings: Findings
    resources: ExitStack

    def run(self, engine: CheckTask | None, report: dict[str, Any], *, deep: bool, step: bool) -> None:
        """Fills `report` as it goes, so that a late failure leaves the earlier figures."""
        job, findings = self.job, self.findings
        check_outputs(job, findings)
        datasets = open_datasets(job, findings, self.resources)
        fits = fit_extern_data(job, datasets, findings)
        surveys = {}
        for name, dataset in datasets.items():
            surveys[name] = self._survey(name, dataset, deep)
            report["datasets"][name] = surveys[name].summary()
        if engine is None:
            return

        if not fits:
            datasets, surveys = {}, {}
        start, learning_rate = check_start(job, engine.file_format, findings)
        examination = Examination(
            job=job,
            faulty_keys=self.faulty_keys,
            findings=findings,
            datasets=datasets,
            start=start,
            learning_rate=learning_rate,
            runs_step=step,
            plans=_plans(surveys),
            resources=self.resources,
        )
        model = engine.check_model(examination)
        if model is not None:
            report.update(_model_report(model, examination))

    def _survey(self, name: str, dataset: Dataset, deep: bool) -> Survey:
        job = self.job
        batching = None  # With a fault, figures for other settings than the user's would mislead.
        if "batch_size" not in self.faulty_keys:
            batching = job.batches.training if name == job.task == "train" else job.batches.inference
        last_epoch = job.general.num_epochs if job.task == "train" else 1
        survey = Survey(dataset, batching, classes_by_key(job, dataset), self.findings)
        survey.run(last_epoch, deep)
        return survey


def _plans(surveys: Mapping[str, Survey]) -> dict[str, BatchPlan]:
    plans = {name: survey.plan() for name, survey in surveys.items()}
    return {name: plan for name, plan in plans.items() if plan is not None}


def _model_report(model: ModelReport, examination: Examination[Job]) -> dict[str, Any]:
    summary = {"class": model.class_name, "parameters": model.parameters, "weights": examination.start.path}
    if examination.job.task == "train":
        summary["first_epoch"] = examination.start.finished_epochs + 1
    report = {"model": summary, "steps": {name: attrs.asdict(step) for name, step in model.steps.items()}}
    if model.fitting is not None:
        report["fitting"] = attrs.asdict(model.fitting)
    return report
