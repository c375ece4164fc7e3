"""What `CachedFile` means for a corpus of several files. The cache gives each copy a folder of its own."""

import os
from contextlib import ExitStack
from typing import Any

from returnn_core import CachedFile
from returnn_core.kit import get_registry, log


def choose_copies(spec: dict[str, Any], resources: ExitStack) -> dict[str, Any]:
    """A dataset rewriter: a class with `path_for_cache` says which files to copy for the markers in its `path`."""
    items = spec.get("path")
    if not isinstance(items, list | tuple):
        items = [items]
    if not any(isinstance(item, CachedFile) for item in items):
        return spec
    chosen = spec.get("class")
    if isinstance(chosen, str):
        chosen = get_registry().load("datasets", chosen)
    path_for_cache = getattr(chosen, "path_for_cache", None)
    if path_for_cache is None:
        return spec
    return spec | {"path": path_for_cache(list(items), spec)}


def source_of(item: Any) -> str:
    """The path or URL of an item of `path`, marked or not."""
    if isinstance(item, CachedFile):
        return os.fspath(item.filename)
    return str(item)


def is_marked_local(item: Any) -> bool:
    return isinstance(item, CachedFile) and "://" not in source_of(item)


def unmark(item: CachedFile) -> str:
    """For a corpus of loose files. The cache holds each copy open, so it cannot take a folder of thousands."""
    log.warning("%s stands for many files, so they are read in place and not cached.", source_of(item))
    return source_of(item)
