"""Opening each dataset of a task by itself, and holding `extern_data` against it."""

import copy
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from returnn_core import CachedFile, Config, Dataset, UserError
from returnn_core.kit import active_cache, error_context, require_file
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.commands.check.findings import Findings
from returnn_core_engine_torch.data.datasets import evaluation_sets, forward_set, training_set
from returnn_core_engine_torch.data.extern_data import ExternData, templates

_FILE_OPTION = re.compile(r"files|path|\w+_file")


def changed(config: Config, **keys: Any) -> Config:
    """A copy, as the user's functions have to go on seeing their own values."""
    other = copy.copy(config)
    other.update(keys)
    return other


def open_datasets(config: Config, task: str, findings: Findings, resources: ExitStack) -> dict[str, Dataset]:
    datasets: dict[str, Dataset] = {}
    if task != "eval":
        name, opener = ("train", training_set) if task == "train" else ("forward_data", forward_set)
        if (dataset := findings.attempt(opener, config, resources)) is not None:
            datasets[name if task == "train" else dataset.name] = dataset
        else:
            _name_missing_files(name, config.typed_value(name), findings)
    if task == "forward":
        return datasets
    listed = findings.attempt(settings.mapping, config.typed_value("eval_datasets"), "eval_datasets") or {}
    main = {name: spec for name in ("dev", "eval") if (spec := config.typed_value(name)) not in (None, "", False)}
    for name, spec in (main | listed).items():
        alone: dict[str, Any] = dict.fromkeys(["dev", "eval", "eval_datasets"])
        alone |= {"eval_datasets": {name: spec}} if name in listed else {name: spec}
        if opened := findings.attempt(evaluation_sets, changed(config, **alone), resources):
            datasets |= opened
        else:
            _name_missing_files(name, spec, findings)
    if task == "eval" and not (main or listed):
        findings.fault("The config has nothing to evaluate. Set dev, eval or eval_datasets.")
    return datasets


def _name_missing_files(name: str, spec: Any, findings: Findings) -> None:
    """A dataset that fails at one option does not get to the files of the others."""

    def require(path: str) -> None:
        with error_context(f"Dataset {name!r}"):
            if "://" not in path:
                require_file(path)
            elif size := getattr(active_cache(), "size", None):
                size(CachedFile(path))

    said = "\n".join(findings.faults)
    for path in dict.fromkeys(_files_in(spec, False)):
        if not os.path.exists(path) and f" {path.partition('?')[0]}" not in said:
            findings.attempt(require, path)


def _files_in(node: Any, is_file: bool) -> Iterator[str]:
    if isinstance(node, CachedFile):
        yield os.fspath(node.filename)
    elif isinstance(node, str | os.PathLike):
        yield from [os.fspath(node)] if is_file and node and "://" not in os.fspath(node) else []
    elif isinstance(node, Mapping):
        for key, value in node.items() if isinstance(node.get("class", ""), str) else ():  # Not a user's own class.
            yield from _files_in(value, bool(_FILE_OPTION.fullmatch(str(key))))
    elif isinstance(node, list | tuple):
        for item in node:
            yield from _files_in(item, is_file)


def fit_extern_data(config: Config, datasets: Mapping[str, Dataset], task: str, findings: Findings) -> bool:
    """Tries each entry on each dataset, and says whether all fit."""
    before, given = len(findings.faults), config.typed_value("extern_data")
    singles = [{key: entry} for key, entry in given.items()] if isinstance(given, Mapping) else [given]
    for entries in singles:
        single = changed(config, extern_data=entries)
        for chosen in [{name: dataset} for name, dataset in datasets.items()] or ([] if callable(given) else [{}]):
            findings.attempt(ExternData, single, chosen, inference=task == "forward")
    return len(findings.faults) == before


def classes_by_key(config: Config, dataset: Dataset, task: str) -> dict[str, int | None]:
    """The dataset's keys that the step gets, each with its number of classes if it is sparse."""
    own = {key: stream.dim if stream.sparse else None for key, stream in dataset.streams.items()}
    try:
        declared = templates(config.typed_value("extern_data"), "extern_data").data
    except (UserError, TypeError, ValueError):  # A function, or a fault that is listed already.
        return own
    used = {key: entry for key, entry in declared.items() if entry.available_for_inference or task != "forward"}
    return {key: entry.dim if entry.sparse else None for key, entry in used.items() if key in own} or own
