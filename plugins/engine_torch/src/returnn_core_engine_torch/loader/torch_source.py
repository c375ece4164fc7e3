"""A map-style torch `Dataset` as a source."""

import pickle
import random
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from returnn_core import EpochContext, Seq, Stream, UserError
from returnn_core.kit import Array, Indices

_TAG_KEY = "seq_tag"


def describe_source(dataset: Any) -> dict[str, Any]:
    """The dataset dict for a torch dataset. Its first item gives the streams, and shows whether it draws at random."""
    if not len(dataset):
        raise UserError(f"{type(dataset).__name__} has no items, so its data keys are unknown. Give it some.")
    before = _global_generators()
    first = _item_arrays(dataset, 0)
    streams = {key: _stream(array) for key, array in first.items()}
    if _global_generators() == before:
        return {"class": _open, "streams": streams, "torch_dataset": dataset}
    # Under this key, the meta plugin reads a dataset in a process of its own, with generators seeded for each sequence.
    return {"class": _open_seeded, "streams": streams, "map_dataset": dataset}


def _global_generators() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()])


def _open(torch_dataset: Any, streams: Mapping[str, Stream]) -> "TorchSource":
    if _TAG_KEY not in streams:
        return _NumberedSource(torch_dataset, streams)
    return TorchSource(torch_dataset, {key: stream for key, stream in streams.items() if key != _TAG_KEY})


def _open_seeded(map_dataset: Any, streams: Mapping[str, Stream]) -> "TorchSource":
    return _open(map_dataset, streams)


class TorchSource:
    """Items that bring their own tags."""

    def __init__(self, dataset: Any, streams: Mapping[str, Stream]) -> None:
        self._dataset, self.streams = dataset, streams
        self._lock = threading.Lock()  # Torch's datasets are written for processes, and need not be safe in threads.

    def __len__(self) -> int:
        return len(self._dataset)

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        with self._lock:
            return [self._seq(index) for index in indices.tolist()]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._dataset, self.streams)

    def _seq(self, index: int) -> Seq:
        data = _item_arrays(self._dataset, index)
        tag = str(data.pop(_TAG_KEY, _numbered_tag(index)))
        if data.keys() != self.streams.keys():
            raise UserError(
                f"Item {index} of {type(self._dataset).__name__} has the keys {list(data)}, but the first has "
                f"{list(self.streams)}. Give all items the same form."
            )
        return Seq(tag, data)


class _NumberedSource(TorchSource):
    """Items without tags, so that their tags are known without reading them."""

    def tags(self) -> list[str]:
        return [_numbered_tag(index) for index in range(len(self))]


def _numbered_tag(index: int) -> str:
    return f"seq-{index}"


def _item_arrays(dataset: Any, index: int) -> dict[str, Array]:
    arrays = {}
    for key, value in _by_key(dataset[index]).items():
        try:
            arrays[key] = _array(value)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"Item {index} of {type(dataset).__name__} has {value!r:.60} under {key!r}. "
                "Return a tensor, an array, a number or a string there."
            ) from error
    return arrays


def _by_key(item: Any) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return item
    if hasattr(item, "_fields"):
        return dict(zip(item._fields, item, strict=True))
    has_parts = isinstance(item, list) and not all(map(np.isscalar, item))
    if not (has_parts or isinstance(item, tuple)):
        return {"data": item}
    keys = ["data", "classes", *(f"data{place}" for place in range(2, len(item)))]
    return dict(zip(keys, item, strict=False))


def _array(value: Any) -> Array:
    if isinstance(value, torch.Tensor):
        if value.dtype == torch.bfloat16:  # NumPy has no such type.
            value = value.float()
        value = value.numpy(force=True)
    array = np.array(value)  # A copy, as the dataset may reuse its buffer, and later stages may write to ours.
    if array.dtype.kind not in "biufcU":
        raise TypeError(f"No tensor has the type {array.dtype}.")
    return array


def _stream(array: Array) -> Stream:
    has_time = array.ndim > 0
    if array.dtype.kind == "U":
        return Stream("string", has_time=has_time)
    holds_labels = array.dtype in (np.int32, np.int64) and array.ndim <= 1
    return Stream(array.dtype, array.shape[1:], sparse=holds_labels, has_time=has_time)
