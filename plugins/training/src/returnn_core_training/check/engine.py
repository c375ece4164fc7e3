"""What an engine gets from `check`, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Generic, TypeVar

import attrs

from returnn_core import Config, Dataset, UserError
from returnn_core.kit import Batching, Cursor, get_registry
from returnn_core_training.check.findings import Findings
from returnn_core_training.checkpoints import FileFormat
from returnn_core_training.job import Job
from returnn_core_training.resume import StartState

AnyJob = TypeVar("AnyJob", bound=Job)


@attrs.frozen
class LargestBatch:
    """Where a dataset's largest batch is: the first of `iter_batches(dataset.epoch(epoch), batching, start=start)`."""

    epoch: int
    start: Cursor
    batching: Batching
    values: int  # How many it holds, padding included.


@attrs.frozen(kw_only=True)
class BatchPlan:
    """A dataset's batches. If a user's function forms them, `largest` has the first, and the rest is None."""

    largest: Sequence[LargestBatch]  # That with the most values, then that with the longest sequence if it is another.
    batches_per_epoch: int | None
    largest_with: Callable[[Batching], Sequence[LargestBatch]] | None  # `largest` under other rules.


@attrs.frozen(kw_only=True)
class Examination(Generic[AnyJob]):
    """What `check` has found out before it asks the engine. The engine adds to `findings`, and writes no file."""

    job: AnyJob
    faulty_keys: frozenset[str]  # The job has defaults in their place, or None where they are required.
    findings: Findings
    datasets: Mapping[str, Dataset]  # Those that are open. Empty if `extern_data` does not fit them.
    start: StartState
    learning_rate: float  # That of the next training step.
    runs_step: bool  # Whether the user has asked for `--step`.
    plans: Mapping[str, BatchPlan]  # By dataset name.
    resources: ExitStack


@attrs.frozen(kw_only=True)
class StepReport:
    """One step on a dataset's largest batch."""

    device: str
    seqs: int
    shapes: Mapping[str, tuple[int, ...]]
    losses: Mapping[str, float]
    seconds: float
    peak_gpu_bytes: int | None = None


@attrs.frozen(kw_only=True)
class FittingLimit:
    """The largest value of a config key, such as `batch_size`, with which a dataset's steps fit the device."""

    dataset: str
    key: str
    value: int | Mapping[str, int] | None  # None if any fits, as `max_seqs` or the data limit the batches first.


@attrs.frozen(kw_only=True)
class ModelReport:
    """The model that the engine has built, and the steps that it has run, by dataset name."""

    class_name: str
    parameters: int
    steps: Mapping[str, StepReport] = attrs.field(factory=dict)
    fitting: FittingLimit | None = None


@attrs.frozen
class CheckTask:
    """What an engine offers as its task "check". `check_model` returns None if it cannot build the model."""

    job_class: type[Job]
    file_format: FileFormat
    check_model: Callable[[Examination[Any]], ModelReport | None]

    def __call__(self, config: Config) -> None:
        raise UserError("The task 'check' has a command of its own. Run: returnn-core check CONFIG")


def find_check_task(backend: str | None) -> CheckTask | None:
    """None if no such engine is installed, or if it offers none."""
    registry = get_registry()
    if backend not in registry.names("engines") or "check" not in registry.find("engines", backend):
        return None
    task: CheckTask = registry.load("engines", backend, "check")
    return task
