"""The datasets that a config names, opened with the engine's default orders."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from returnn_core import Config, Dataset, UserError, open_dataset
from returnn_core.kit import Ranks, log
from returnn_core_engine_torch import settings

_BATCHING_OPTIONS = ("chunking", "min_chunk_size", "chunking_variance", "context_window")
_MAIN_SETS = ("train", "dev", "eval")


def training_set(config: Config, resources: ExitStack, ranks: Ranks | None = None) -> Dataset:
    """Only this dataset differs between ranks: by its seed, or else by its shard."""
    spec = settings.required(config, "train", "the dataset to train on")
    dataset = _open(config, "train", spec, resources, ranks=ranks)
    if ranks and ranks.size > 1 and dataset.options.ranks != ranks and not dataset.divides_by_rank:
        raise UserError("'train' is a dataset that is open already, so all ranks would read the same. Give its dict.")
    return dataset


def evaluation_sets(config: Config, resources: ExitStack) -> dict[str, Dataset]:
    """`dev`, `eval` and the entries of `eval_datasets`, in that order."""
    specs = {name: spec for name in ("dev", "eval") if (spec := _given(config, name)) is not None}
    datasets = {name: _open(config, name, spec, resources) for name, spec in specs.items()}
    for name, spec in settings.mapping(config.typed_value("eval_datasets"), "eval_datasets").items():
        if name == "train":
            raise UserError("eval_datasets has the name 'train', which the train scores use. Call it 'devtrain'.")
        datasets[name] = _open(config, name, spec, resources, default_order=False)
    return datasets


def forward_set(config: Config, resources: ExitStack) -> Dataset:
    name, spec = "forward_data", config.typed_value("forward_data") or "eval"
    if isinstance(spec, str) and spec in _MAIN_SETS:
        name, spec = spec, _given(config, spec)
    if spec is None:
        raise UserError(
            f"The forward task reads the dataset {name!r}, which the config lacks. Set forward_data to a dataset, or "
            f"to 'train', 'dev' or 'eval'.{settings.near_misses(config, 'forward_data', name)}"
        )
    dataset = _open(config, name, spec, resources)
    if config.is_true("sort_dataset", True):
        dataset.reorder("sorted_reverse")
    return dataset


def _given(config: Config, name: str) -> Any:
    spec = config.typed_value(name)
    return None if spec in ("", False) else spec


def _open(
    config: Config, name: str, spec: Any, resources: ExitStack, default_order: bool = True, ranks: Ranks | None = None
) -> Dataset:
    defaults: dict[str, Any] = {}
    if ranks and ranks.size > 1 and not ranks.seed_by_rank:
        defaults |= {"_num_shards": ranks.size, "_shard_index": ranks.rank}
    if default_order and name in ("dev", "eval"):
        defaults["seq_ordering"] = "sorted"
    elif name == "train" and isinstance(spec, Mapping) and (batching := config.value("batching", None)):
        defaults["seq_ordering"] = batching
    dataset = resources.enter_context(open_dataset(spec, name=name, defaults=defaults, ranks=ranks))
    for option in dataset.options.changed(*_BATCHING_OPTIONS):
        log.warning(
            "Dataset %r: its option %r has no effect with the torch engine, as in RETURNN. "
            "To cut sequences, set the config keys chunking and min_chunk_size.",
            *(name, option),
        )
    return dataset
