"""From the options that say where the rows are, to a table and its columns."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import attrs

from returnn_core import CachedFile, UserError
from returnn_core.kit import FilePath, active_cache, install_hint, log, suggest
from returnn_core_datasets_huggingface import library
from returnn_core_datasets_huggingface.arrow_files import Shard, open_shard
from returnn_core_datasets_huggingface.features import Feature, feature_type
from returnn_core_datasets_huggingface.folders import saved_features, saved_files
from returnn_core_datasets_huggingface.table import Cast, Column, Table


def open_table(
    dataset_opts: Any, use_file_cache: bool, map_func: Callable[[Any], Any] | None, resources: ExitStack
) -> Table:
    """`resources` holds the local copies of files."""
    if not (map_func is None or callable(map_func)):
        raise UserError(f"map_func is {map_func!r:.80}. Use a function from a datasets.Dataset to another.")
    given = dataset_opts() if callable(dataset_opts) else dataset_opts
    if library.is_from_library(given) or isinstance(given, Mapping):
        if use_file_cache:
            raise UserError("use_file_cache works for a saved folder or a list of Arrow files only. Remove it.")
        if not library.is_from_library(given):
            given = library.load_dataset(given)
        dataset = library.one_split(given, "dataset_opts")
    else:
        shards = _open_shards(given, use_file_cache, resources)
        if map_func is None:
            return Table(shards)
        dataset = library.dataset_of(shards)
    if map_func is None:
        return library.table_of(dataset, "The dataset of dataset_opts")
    return library.table_of(library.one_split(map_func(dataset), "map_func"), "The result of map_func")


class Columns:
    """A table's columns after renaming and casting. Only those that are asked for have to be readable."""

    def __init__(self, table: Table, renamed: Mapping[str, str] | None, casts: Mapping[str, Feature] | None) -> None:
        for option, value in (("rename_columns", renamed), ("cast_columns", casts)):
            if not isinstance(value, Mapping | None):
                raise UserError(f"{option} is {value!r:.80}. Use a dict with an entry for each such column.")
        self._table = table
        self._stored_names = _rename(list(table.shards[0].types), renamed or {})
        self._casts = {self._stored_name(name, "cast_columns"): _cast(name, to) for name, to in (casts or {}).items()}
        self._columns: dict[str, Column] = {}

    def get(self, name: str, option: str) -> Column:
        stored = self._stored_name(name, option)
        if stored not in self._columns:
            self._columns[stored] = Column(self._table, stored, self._casts.get(stored))
        return self._columns[stored]

    def _stored_name(self, name: str, option: str) -> str:
        if not isinstance(name, str) or name not in self._stored_names:
            raise UserError(
                f"{self._table.shards[0].name}: {option} names the column {name!r}, which is not there. "
                f"{suggest(name, self._stored_names)}"
            )
        return self._stored_names[name]


def _rename(stored: Sequence[str], renamed: Mapping[str, str]) -> dict[str, str]:
    """The stored name for each new one."""
    for old in renamed:
        if old not in stored:
            raise UserError(f"rename_columns names the column {old!r}, which does not exist. {suggest(old, stored)}")
    names: dict[str, str] = {}
    for old in stored:
        new = renamed.get(old, old)
        if names.setdefault(new, old) != old:
            raise UserError(f"rename_columns calls both {names[new]!r} and {old!r} {new!r}. Choose another name.")
    return names


def _cast(name: str, feature: Feature) -> Cast:
    if feature_type(feature) == "Audio":
        return Cast(feature)
    return library.cast_to(feature, name)


def _open_shards(given: Any, use_file_cache: bool, resources: ExitStack) -> list[Shard]:
    files = list(given) if isinstance(given, list | tuple) else [given]
    if not files or not all(isinstance(file, str | os.PathLike | CachedFile) for file in files):
        raise UserError(
            f"dataset_opts is {given!r:.200}. Use a folder from save_to_disk, a list of Arrow files, "
            "a dict of arguments to load_dataset, a datasets.Dataset, or a function that returns one of these."
        )
    features: Mapping[str, Feature] = {}
    if isinstance(given, str | os.PathLike) and os.path.isdir(given):
        files = saved_files(os.fspath(given))
        features = saved_features(os.fspath(given))
    if not files:
        raise UserError(f"{given} was saved without any rows. Name another folder.")
    shards = [open_shard(_local_path(file, use_file_cache, resources)) for file in files]
    return [attrs.evolve(shard, features=features or shard.features) for shard in shards]


def _local_path(file: FilePath | CachedFile, use_file_cache: bool, resources: ExitStack) -> str:
    """Markers get here only from a function. The core has resolved those in the dataset's dict."""
    if isinstance(file, CachedFile):
        return _local_path(file.filename, True, resources)
    name = os.fspath(file)
    if not use_file_cache:
        return name
    cache = active_cache()
    if cache is None:
        log.warning("Reading %s from its source. A local copy needs %s", name, install_hint("cache"))
        return name
    return resources.enter_context(cache.hold(CachedFile(name)))
