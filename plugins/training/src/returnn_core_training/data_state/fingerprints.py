"""Cheap marks by which a later run tells whether it has the same data. Copying the files does not change them."""

import json
import os
import weakref
import zlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from returnn_core import Dataset
from returnn_core.kit import Epoch, SourceDataset

VERSION = 1

_SAMPLE_BYTES = 4096
_MOST_TAGS = 1_000_000  # Loading more would delay a save. The files still tell.
_MOST_FILES_LISTED = 64
_MOST_OPTIONS = 100  # A longer list or dict is data, unless it begins with a file.

_stored_data: weakref.WeakKeyDictionary[Dataset, dict[str, Any]] = weakref.WeakKeyDictionary()


def fingerprint(epoch: Epoch) -> dict[str, Any]:
    """What the positions of `epoch` mean, as plain JSON: files, tags and order, through every wrapper.

    No sequence is read. A source adds to it by a method `fingerprint()`, and a dataset by `fingerprint(number)`, which
    returns a dict. `differences` compares two of them.
    """
    order = None
    if epoch.indices is not None:
        order = _checksum(np.ascontiguousarray(epoch.indices, "<i8").tobytes())
    found = {
        "version": VERSION,
        "epoch": epoch.number,
        "size": epoch.size,
        "order": order,
        "datasets": epoch.dataset.visit(epoch.number, describe),
    }
    plain: dict[str, Any] = json.loads(json.dumps(found, default=str))  # As it will come back from a save.
    return plain


def describe(dataset: Dataset, number: int) -> dict[str, Any]:
    """One dataset, without its members. This also runs in worker processes."""
    options = dataset.options
    found: dict[str, Any] = {
        "name": dataset.name,
        "partition_epoch": options.partition_epoch,
        "repeat_epoch": options.repeat_epoch,
        "unique_seq_tags": bool(options.unique_seq_tags),
        "epoch_wise_filter": repr(options.epoch_wise_filter),
        "seed": options.seed(1),
        "shard": f"{options.shard_index} of {options.num_shards}",
    }
    if callable(options.seq_ordering):
        found["seq_ordering of the epoch"] = options.ordering(number)
    else:
        found["seq_ordering"] = options.seq_ordering
    own = getattr(dataset, "fingerprint", None)
    added = own(number) if callable(own) else {}
    if dataset not in _stored_data:
        _stored_data[dataset] = _describe_stored_data(dataset, with_files="files" not in added)
    found |= _stored_data[dataset] | added
    found["files"] = _shortened(found["files"])
    return found


def _describe_stored_data(dataset: Dataset, with_files: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if with_files:
        values = [value for key, value in sorted(dataset.spec.items()) if key not in ("class", "name")]
        found["files"] = [_describe_file(path) for path in _named_files(values)]
    lists_tags = True
    if isinstance(dataset, SourceDataset):
        lists_tags = hasattr(dataset.source, "tags")
        own = getattr(dataset.source, "fingerprint", None)
        if callable(own):
            found["content"] = own()
    if not dataset.members and dataset.corpus is not None:
        found["number of sequences"] = len(dataset.corpus)
        if lists_tags and len(dataset.corpus) <= _MOST_TAGS:
            found["tags"] = _checksum("\0".join(dataset.corpus.tags).encode(errors="surrogatepass"))
    return found


def _named_files(node: Any) -> Iterator[str]:
    """The files that an option names, apart from those of datasets inside it."""
    if isinstance(node, str | os.PathLike) and os.path.isfile(node):
        yield os.fspath(node)
    elif isinstance(node, Mapping) and "class" not in node:
        yield from _named_files(list(islice(node.values(), _MOST_OPTIONS)))
    elif isinstance(node, list | tuple) and (len(node) <= _MOST_OPTIONS or any(_named_files(node[0]))):
        for item in node:
            yield from _named_files(item)


def _describe_file(path: str) -> list[str]:
    """The base name, and the size with a checksum of the first and the last bytes."""
    with open(path, "rb") as file:
        head = file.read(_SAMPLE_BYTES)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _SAMPLE_BYTES, 0))
        return [os.path.basename(path), f"{size} bytes, {_checksum(head + file.read())}"]


def _shortened(files: list[list[str]]) -> list[list[str]]:
    if len(files) <= _MOST_FILES_LISTED:
        return files
    rest = files[_MOST_FILES_LISTED:]
    return [*files[:_MOST_FILES_LISTED], ["the later files", f"{len(rest)}, {_checksum(json.dumps(rest).encode())}"]]


def _checksum(content: bytes) -> str:
    return f"#{zlib.crc32(content):08x}"
