"""MetaDataset's `seq_list_file` and `seq_lens_file`."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array, FilePath, PackedStrings, read_pickle, read_tag_list, read_text, require_file


def read_tag_lists(option: Any, names: Collection[str]) -> dict[str, Sequence[str]]:
    """A tag list for each of the datasets `names`, all of one length."""
    if isinstance(option, Mapping):
        lists: Mapping[str, Any] = {name: read_tag_list(path) for name, path in option.items() if name in names}
    elif require_file(option).endswith((".pkl", ".pkl.gz")) and isinstance(content := read_pickle(option), dict):
        lists = content
    else:
        return dict.fromkeys(names, PackedStrings.of(read_tag_list(option)))
    for name in names:
        tags = lists.get(name)
        if not tags or not isinstance(tags, list | tuple) or not all(isinstance(tag, str) for tag in tags):
            raise UserError(f"seq_list_file {option} has no list of tags for the dataset {name!r}. Add one.")
    if len({len(lists[name]) for name in names}) > 1:
        counts = ", ".join(f"{len(lists[name])} for {name!r}" for name in names)
        raise UserError(
            f"The lists in seq_list_file {option} differ in length: {counts}. "
            "They are matched by position, so give each the same number of tags."
        )
    return {name: PackedStrings.of(lists[name]) for name in names}


def read_data_lengths(path: FilePath, tags: Sequence[str]) -> Array:
    """The `"data"` entry of each tag in a JSON file."""
    name, form = os.fspath(path), 'Write it as {"tag": {"data": length}, ...}.'
    try:
        entries = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{name}, line {error.lineno}: invalid JSON ({error.msg}). {form}") from None
    except (RecursionError, ValueError):
        raise UserError(f"{name} is nested too deeply or holds an enormous number. {form}") from None
    lengths = []
    for tag in tags:
        entry = entries.get(tag) if isinstance(entries, dict) else None
        length = entry.get("data") if isinstance(entry, dict) else None
        if not isinstance(length, int | float) or not 0 <= length < 2**63:
            raise UserError(f"{name} has no valid length for {tag!r}. {form}")
        lengths.append(length)
    return np.array(lengths)
