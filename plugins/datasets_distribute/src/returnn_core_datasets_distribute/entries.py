"""The option `files`: reading the list of entries, and measuring them."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import tree

from returnn_core import CachedFile, UserError
from returnn_core.kit import Cache, error_context, install_hint, read_literal, read_text, require_file, try_each

_SIZE_THREADS = 16  # Each look-up is a round trip to a file server.


def load_entries(files: Any) -> list[Any]:
    entries = files() if callable(files) else files
    origin = "The option 'files'"
    if isinstance(entries, str | os.PathLike):
        origin = os.fspath(entries)
        entries = _read_list(origin)
    if not isinstance(entries, list | tuple):
        raise UserError(f"{origin} holds {entries!r:.80}. Give a list of paths, or of tuples or dicts of paths.")
    if not entries:
        raise UserError(f"{origin} lists no files. Add some, or check the pattern that was to find them.")
    return list(entries)


def _read_list(path: str) -> Any:
    match os.path.splitext(path.lower().removesuffix(".gz"))[1]:
        case ".txt":
            lines = (line.strip(" \t\xa0\ufeff") for line in read_text(path).split("\n"))
            return [line for line in lines if line and not line.startswith("#")]
        case ".json":
            return _read_json(path)
        case ".py":
            return read_literal(path)
    raise UserError(f"The option 'files' is {path!r}. Give a list of files, or a .txt, .json or .py file that has one.")


def _read_json(path: str) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        remedy = "Write a plain JSON list, without comments or trailing commas."
        raise UserError(f"{path}, line {error.lineno}: {error.msg}. {remedy}") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply for a list of files. Is it the right file?") from None


def paths_in(entry: Any) -> list[str]:
    """The paths and URLs of one entry. None stands for a file that the entry does without."""
    try:
        leaves = [entry] if isinstance(entry, str | os.PathLike) else tree.flatten(entry)
    except TypeError:  # dm-tree sorts the keys.
        raise UserError(f"{entry!r:.200} has dict keys of different types. Use strings for all.") from None
    names = [leaf.filename if isinstance(leaf, CachedFile) else leaf for leaf in leaves if leaf is not None]
    if not names or not all(isinstance(name, str | bytes | os.PathLike) for name in names):
        raise UserError(f"Cannot use {entry!r:.200}. Give a path, or tuples, lists and dicts of paths.")
    return [os.fsdecode(name) for name in names]


def entry_sizes(entries: Sequence[Any], cache: Cache | None) -> list[int]:
    """The bytes of each entry. A file that is listed twice counts twice."""

    def measure(index: int) -> int:
        with error_context(f"Entry {index + 1} of 'files'"):
            return sum(try_each(lambda path: _size(path, cache), paths_in(entries[index])))

    pool = ThreadPoolExecutor(_SIZE_THREADS, thread_name_prefix="file-sizes")
    try:
        return try_each(Future.result, [pool.submit(measure, index) for index in range(len(entries))], "files are bad")
    finally:
        pool.shutdown(cancel_futures=True)


def _size(path: str, cache: Cache | None) -> int:
    if "://" not in path:
        if not os.path.isdir(path):
            path = require_file(path)
        return os.path.getsize(path)
    if cache is None:
        raise UserError(f"Reading {path} needs {install_hint('cache')}")
    if not hasattr(cache, "size"):
        raise UserError(f"The cache {type(cache).__name__} cannot tell the size of {path}. List local paths instead.")
    return int(cache.size(CachedFile(path)))
