"""All that needs the library `datasets`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from returnn_core import UserError
from returnn_core.kit import FileStamp, examples, install_hint
from returnn_core_datasets_huggingface.arrow_files import Shard
from returnn_core_datasets_huggingface.damage import reading
from returnn_core_datasets_huggingface.features import Feature
from returnn_core_datasets_huggingface.table import Cast, Table


def is_from_library(value: Any) -> bool:
    datasets = sys.modules.get("datasets")  # Whoever made such a value has imported it.
    if not hasattr(datasets, "Dataset"):
        return False
    kinds = ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
    return isinstance(value, tuple(getattr(datasets, kind) for kind in kinds))


def load_dataset(arguments: Mapping[str, Any]) -> Any:
    datasets = _library("A dict in dataset_opts")
    try:
        return datasets.load_dataset(**arguments)
    except (OSError, ValueError, TypeError, datasets.exceptions.DatasetsError) as error:
        raise UserError(f"load_dataset failed: {error.__cause__ or error}. Check dataset_opts.") from error


def dataset_of(shards: Sequence[Shard]) -> Any:
    """The library's dataset for these files, which it maps into memory itself."""
    datasets = _library("map_func")
    parts = []
    for shard in shards:
        with reading(shard.name, shard.stamps[0]):
            for batch in shard.batches:
                batch.validate(full=True)  # The library would crash on damaged offsets.
            features = datasets.Features.from_dict(shard.features) or None
            parts.append(datasets.Dataset.from_file(shard.name, datasets.DatasetInfo(features=features)))
    try:
        return datasets.concatenate_datasets(parts)
    except ValueError as error:
        raise UserError(f"The files differ: {error} Join only files of one kind.") from None


def one_split(dataset: Any, origin: str) -> Any:
    datasets = _library(origin)
    if isinstance(dataset, datasets.DatasetDict):
        raise UserError(f"{origin} gives the splits {examples(list(dataset), 10)}. Pick one, as with split='train'.")
    if not isinstance(dataset, datasets.Dataset):
        raise UserError(f"{origin} gives a {type(dataset).__name__}. Give a datasets.Dataset, without streaming.")
    return dataset


def table_of(dataset: Any, name: str) -> Table:
    stored = dataset.data.table
    stamps = [FileStamp(file["filename"]) for file in dataset.cache_files]
    types = dict(zip(stored.schema.names, stored.schema.types, strict=True))
    shard = Shard(name, types, dataset.features.to_dict(), stored.to_batches(), stamps)
    if dataset.format["type"] == "custom":
        raise UserError(f"{name} has a transform, which would not be applied. Use map in place of with_transform.")
    # `filter`, `select` and `shuffle` only note row numbers. The public ways to apply them copy all the audio.
    if dataset._indices is None:
        return Table([shard])
    return Table([shard], dataset._indices.column(0).to_numpy().astype(np.int64))


def cast_to(feature: Feature, column: str) -> Cast:
    """Converts batch by batch in memory. The library's `cast_column` would write a file beside the data."""
    datasets = _library(f"A cast of {column!r} to anything but Audio")
    try:
        features = datasets.Features.from_dict({column: feature})
        arrow_type = features.arrow_schema.field(column).type
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UserError(
            f"cast_columns has {feature!r:.200} for {column!r}: {error}. "
            "Write a feature such as {'_type': 'Value', 'dtype': 'int32'}."
        ) from None

    def convert(values: pa.Array) -> pa.Array:
        try:
            return datasets.table.cast_array_to_feature(values, features[column])
        except (pa.ArrowException, ValueError, TypeError) as error:
            raise UserError(f"cannot cast it: {error}. Correct cast_columns.") from None

    return Cast(features.to_dict()[column], arrow_type, convert)


def _library(user: str) -> Any:
    try:
        import datasets
    except ImportError:
        raise UserError(f"{user} needs {install_hint('datasets_huggingface', 'datasets')}") from None
    return datasets
