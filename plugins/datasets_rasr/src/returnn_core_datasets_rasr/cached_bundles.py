"""The dataset rewriter that makes `CachedFile(bundle)` stand for the bundle's archives."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from returnn_core import CachedFile, UserError
from returnn_core.kit import active_cache, install_hint
from returnn_core_datasets_rasr.bundle import is_bundle, listed_archives, read_bundle


def expand_cached_bundles(spec: dict[str, Any], resources: ExitStack) -> dict[str, Any]:
    """A copy of the bundle alone would leave the data where it is, and break its relative paths."""
    chosen = spec.get("class")
    if getattr(chosen, "__name__", chosen) != "SprintCacheDataset" or not isinstance(spec.get("data"), Mapping):
        return spec
    return {**spec, "data": {key: _expanded(options) for key, options in spec["data"].items()}}


def _expanded(options: Any) -> Any:
    if not isinstance(options, Mapping):
        return options
    filename = options.get("filename")
    files: Any = filename if isinstance(filename, list | tuple) else [filename]
    if not any(map(_is_cached_bundle, files)):
        return options
    archives = []
    for file in files:
        if _is_cached_bundle(file):
            archives += [CachedFile(name) for name in _archives_of(file)]
        else:
            archives.append(file)
    return {**options, "filename": archives}


def _is_cached_bundle(file: Any) -> bool:
    return isinstance(file, CachedFile) and is_bundle(file.filename)


def _archives_of(bundle: CachedFile) -> list[str]:
    name = os.fspath(bundle.filename)
    if "://" not in name:
        return read_bundle(name)
    cache = active_cache()
    if cache is None:
        raise UserError(f"Reading {name} needs {install_hint('cache')}")
    with cache.hold(bundle) as copy:
        return [archive for _, archive in listed_archives(copy, os.path.dirname(name))]
