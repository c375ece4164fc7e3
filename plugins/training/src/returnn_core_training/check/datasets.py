"""Opening each dataset of a task by itself, and holding `extern_data` against it."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from returnn_core import CachedFile, Dataset, Stream, Tensor, TensorDict, UserError
from returnn_core.kit import active_cache, require_file
from returnn_core_training.check.findings import Findings
from returnn_core_training.data import declare, open_forward_set
from returnn_core_training.data.datasets import open_named
from returnn_core_training.data.extern_data import unchecked_declaration
from returnn_core_training.job import Job, NamedDataset

_FILE_OPTION = re.compile(r"files|path|\w+_file")


def open_datasets(job: Job, findings: Findings, resources: ExitStack) -> dict[str, Dataset]:
    """Those that can be opened, by name."""
    datasets = {}
    for named in _datasets_of_task(job):
        if job.task == "forward":
            dataset = findings.attempt(open_forward_set, job.data, resources)
        else:
            dataset = findings.attempt(open_named, named, resources)
        if dataset is None:
            _name_missing_files(named, findings)
        else:
            datasets[named.name] = dataset
    return datasets


def _datasets_of_task(job: Job) -> list[NamedDataset]:
    by_task: dict[str, list[NamedDataset | None]] = {
        "train": [job.data.train, *job.data.evaluation_sets],
        "eval": [*job.data.evaluation_sets],
        "forward": [job.data.forward_set],
    }
    return [named for named in by_task[job.task] if named is not None]


def _name_missing_files(named: NamedDataset, findings: Findings) -> None:
    """A dataset that fails at one option does not get to the files of the others."""
    for path in dict.fromkeys(_files_in(named.spec, False)):
        if not os.path.exists(path):
            findings.attempt(_look_for, path, named.name, findings)


def _look_for(path: str, dataset_name: str, findings: Findings) -> None:
    try:
        if "://" not in path:
            require_file(path)
            return
        ask_for_size = getattr(active_cache(), "size", None)
        if ask_for_size:
            ask_for_size(CachedFile(path))
    except UserError as error:
        findings.fault_unless_known(f"Dataset {dataset_name!r}", error)


def _files_in(node: Any, is_file: bool) -> Iterator[str]:
    if isinstance(node, CachedFile):
        yield os.fspath(node.filename)
    elif isinstance(node, str | os.PathLike):
        if is_file and node and "://" not in os.fspath(node):
            yield os.fspath(node)
    elif isinstance(node, Mapping):
        if isinstance(node.get("class", ""), str):  # The options of a user's own class may mean anything.
            for key, value in node.items():
                yield from _files_in(value, bool(_FILE_OPTION.fullmatch(str(key))))
    elif isinstance(node, list | tuple):
        for item in node:
            yield from _files_in(item, is_file)


def fit_extern_data(job: Job, datasets: Mapping[str, Dataset], findings: Findings) -> bool:
    """Says whether `extern_data` fits all datasets."""
    declarations = [findings.attempt(declare, job, dataset) for dataset in datasets.values()]
    return job.data.extern_data is not None and None not in declarations


def classes_by_key(job: Job, dataset: Dataset) -> dict[str, int | None]:
    """The dataset's keys that the step gets, each with its number of classes if it is sparse."""
    own = {key: _classes(stream) for key, stream in dataset.streams.items()}
    if not isinstance(job.data.extern_data, TensorDict):
        return own
    used = unchecked_declaration(job, dataset).used
    declared = {key: _classes(entry) for key, entry in used.items() if key in own}
    return declared or own


def _classes(described: Stream | Tensor) -> int | None:
    if described.sparse:
        return described.dim
    return None
