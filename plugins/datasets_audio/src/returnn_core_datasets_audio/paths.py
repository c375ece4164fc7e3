"""The option `path` of a corpus: lists, ranges of shards and patterns."""

import glob
import math
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from returnn_core import CachedFile, UserError
from returnn_core.kit import FilePath, get_registry

MAX_PATHS_IN_RANGE = 1_000_000

# NeMo's configs also have other brackets, or _OP_ and _CL_, as shells and YAML take braces for their own.
_RANGE = re.compile(r"(?:[{(\[<]|_OP_)([0-9]{1,18})\.\.([0-9]{1,18})(?:[})\]>]|_CL_)")


def expand_paths(path: FilePath | Sequence[FilePath]) -> list[str]:
    """The files or folders that a path, or a list of paths, stands for.

    `shard-{008..010}.tar` gives three names, with their leading zeros. A pattern with `*`, `?` or `**` gives its
    matches in sorted order, and must have one. A name that exists as it is written is never expanded.
    """
    items = _as_list(path)
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise UserError(f"path is {path!r:.200}. Give a file name, or a list of them.")
    return [match for item in items for name in _expand_ranges(os.fspath(item)) for match in _matches(name)]


def expand_cached_paths(spec: dict[str, Any], resources: ExitStack) -> dict[str, Any]:
    """A dataset rewriter: in the `path` of a corpus, each URL and each file of a cached range gets its own marker."""
    items = _as_list(spec.get("path"))
    if not any(map(_is_for_the_cache, items)) or not _reads_recordings(spec.get("class")):
        return spec
    expanded: list[Any] = []
    for item in items:
        if _is_for_the_cache(item):
            expanded += map(CachedFile, _cached_names(item))
        else:
            expanded.append(item)
    if len(expanded) == 1 and not isinstance(spec["path"], list | tuple):
        return spec | {"path": expanded[0]}
    return spec | {"path": expanded}


def _as_list(path: Any) -> list[Any]:
    if isinstance(path, list | tuple):
        return list(path)
    return [path]


def _is_for_the_cache(item: Any) -> bool:
    return isinstance(item, CachedFile) or (isinstance(item, str) and "://" in item)


def _reads_recordings(chosen: Any) -> bool:
    from returnn_core_datasets_audio.source import RecordingSource

    if isinstance(chosen, str):
        chosen = get_registry().load("datasets", chosen)
    return isinstance(chosen, type) and issubclass(chosen, RecordingSource)


def _cached_names(item: CachedFile | str) -> list[str]:
    name = os.fspath(item.filename) if isinstance(item, CachedFile) else item
    if "://" in name:
        return _expand_ranges(name)  # In a URL, a question mark starts the query.
    return expand_paths(name)


def _expand_ranges(name: str) -> list[str]:
    ranges = _RANGE.findall(name)
    if not ranges or os.path.exists(name):
        return [name]
    if not all(int(first) <= int(last) for first, last in ranges):
        raise UserError(f"{name} has a range that counts down. Put the smaller number first.")
    if math.prod(int(last) - int(first) + 1 for first, last in ranges) > MAX_PATHS_IN_RANGE:
        raise UserError(f"{name} stands for more than the limit of {MAX_PATHS_IN_RANGE:,} files. Check its range.")
    head, first, last, tail = _RANGE.split(name, maxsplit=1)
    width = len(first) if first.startswith("0") else 1
    tails = _expand_ranges(tail)
    return [f"{head}{number:0{width}}{rest}" for number in range(int(first), int(last) + 1) for rest in tails]


def _matches(name: str) -> list[str]:
    if not re.search(r"[*?]", name) or os.path.exists(name):
        return [name]
    matches = sorted(glob.glob(name, recursive=True))
    if not matches:
        raise UserError(f"No file matches {name}. Check the pattern; relative ones start at {os.getcwd()}.")
    return matches
