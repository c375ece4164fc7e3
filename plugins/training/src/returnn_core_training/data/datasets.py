"""Opening the datasets that a job names."""

from contextlib import ExitStack

from returnn_core import Dataset, UserError, open_dataset
from returnn_core.kit import Ranks, log
from returnn_core_training.job import DataKeys, NamedDataset

_BATCHING_OPTIONS = ("chunking", "min_chunk_size", "chunking_variance", "context_window")


def open_training_set(keys: DataKeys, resources: ExitStack, ranks: Ranks | None = None) -> Dataset:
    """Opens `train` until `resources` close. Only this dataset differs between ranks: by its seed or its shard."""
    dataset = resources.enter_context(training_set_of(keys, ranks))
    _warn_of_batching_options(dataset)
    return dataset


def training_set_of(keys: DataKeys, ranks: Ranks | None) -> Dataset:
    """Opens `train` as that rank sees it. The caller closes it."""
    if keys.train is None:
        raise ValueError("The job was not parsed for the task 'train'.")
    dataset = _open(keys.train, ranks)
    if ranks and ranks.size > 1 and dataset.options.ranks != ranks and not dataset.divides_by_rank:
        raise UserError("'train' is a dataset that is open already, so all ranks would read the same. Give its dict.")
    return dataset


def open_evaluation_sets(keys: DataKeys, resources: ExitStack) -> dict[str, Dataset]:
    """Opens `dev`, `eval` and the entries of `eval_datasets` until `resources` close, and returns them by name."""
    return {named.name: open_named(named, resources) for named in keys.evaluation_sets}


def open_forward_set(keys: DataKeys, resources: ExitStack) -> Dataset:
    """Opens the dataset of the forward task until `resources` close."""
    if keys.forward_set is None:
        raise ValueError("The job was not parsed for the task 'forward'.")
    dataset = open_named(keys.forward_set, resources)
    if keys.sort_dataset:
        dataset.reorder("sorted_reverse")
    return dataset


def open_named(named: NamedDataset, resources: ExitStack) -> Dataset:
    dataset = resources.enter_context(_open(named, None))
    _warn_of_batching_options(dataset)
    return dataset


def _open(named: NamedDataset, ranks: Ranks | None) -> Dataset:
    defaults = dict(named.defaults)
    if ranks and ranks.size > 1 and not ranks.seed_by_rank:
        defaults |= {"_num_shards": ranks.size, "_shard_index": ranks.rank}
    return open_dataset(named.spec, name=named.name, defaults=defaults, ranks=ranks)


def _warn_of_batching_options(dataset: Dataset) -> None:
    for option in dataset.options.changed(*_BATCHING_OPTIONS):
        log.warning(
            "Dataset %r: its option %r has no effect with the torch engine, as in RETURNN. "
            "To cut sequences, set the config keys chunking and min_chunk_size.",
            dataset.name,
            option,
        )
