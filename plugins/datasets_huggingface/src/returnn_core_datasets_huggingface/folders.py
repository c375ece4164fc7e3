"""The folders that `save_to_disk` writes."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from returnn_core import UserError
from returnn_core.kit import FilePath, examples, read_text
from returnn_core_datasets_huggingface.damage import REMEDY
from returnn_core_datasets_huggingface.features import Feature

_SHARD = re.compile(r"(?P<prefix>.*)-(?P<index>[0-9]+)-of-(?P<count>[0-9]+)\.arrow")


def saved_files(folder: str) -> list[str]:
    """The Arrow files that the folder's state lists."""
    state = _read_json(folder, "state.json")
    try:
        files = [os.path.join(folder, entry["filename"]) for entry in state["_data_files"]]
    except (KeyError, TypeError):
        raise UserError(f"{folder}/state.json has no proper list '_data_files'. {REMEDY}") from None
    if state.get("_indices_data_files"):
        raise UserError(f"{folder}/state.json has '_indices_data_files'. Save it with a current version of datasets.")
    return files


def saved_features(folder: str) -> Mapping[str, Feature]:
    features = _read_json(folder, "dataset_info.json").get("features") or {}
    if not isinstance(features, dict):
        raise UserError(f"{folder}/dataset_info.json has no proper 'features'. {REMEDY}")
    return features


def arrow_shards(directory: FilePath) -> list[str]:
    """The paths of the files `PREFIX-I-of-N.arrow` in a folder from `save_to_disk`, by rising I.

    They suit the `files` of a DistributeFilesDataset. A missing shard, or one of another set, is an error.
    """
    folder = os.fspath(directory)
    for name in ("state.json", "dataset_info.json"):
        _read_json(folder, name)
    shards = [match for match in map(_SHARD.fullmatch, os.listdir(folder)) if match]
    sets = sorted({(shard["prefix"], int(shard["count"])) for shard in shards})
    if len(sets) != 1:
        found = examples([f"{prefix}-*-of-{count}" for prefix, count in sets]) or "none"
        raise UserError(f"{folder} must have one set of files PREFIX-I-of-N.arrow, but has {found}. Save it again.")
    count = sets[0][1]
    shards.sort(key=lambda shard: int(shard["index"]))
    indices = [int(shard["index"]) for shard in shards]
    if len(indices) != count or indices != list(range(count)):
        missing = min(set(range(len(indices) + 1)).difference(indices))
        problem = f"lacks shard {missing}" if missing < count else "has a surplus shard"
        raise UserError(f"{folder} {problem} of {count}. Restore the folder, or save it again.")
    return [os.path.join(folder, shard.string) for shard in shards]


def _read_json(folder: str, name: str) -> dict[str, Any]:
    path = os.path.join(folder, name)
    if os.path.exists(os.path.join(folder, "dataset_dict.json")) and not os.path.exists(path):
        splits = sorted(entry.path for entry in os.scandir(folder) if entry.is_dir())
        raise UserError(f"{folder} holds several splits. Name the folder of one: {examples(splits, 10)}.")
    if os.path.isdir(folder) and not os.path.exists(path):
        raise UserError(
            f"{folder} has no {name}. Name a folder from save_to_disk. "
            "For parquet files use ParquetDataset, or a dict of arguments to load_dataset."
        )
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON: {error}. {REMEDY}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} does not hold a JSON object. {REMEDY}")
    return content
