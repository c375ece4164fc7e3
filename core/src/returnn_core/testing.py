"""Checks a dataset against the contract that the core relies on. For the tests of dataset plugins."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core._batching.loader import iter_batches
from returnn_core._batching.rules import Batching
from returnn_core._data.batch import Batch, pad
from returnn_core._data.dataset import Dataset
from returnn_core._data.epoch import Epoch, IndexedEpoch
from returnn_core._data.opening import open_dataset, open_dict
from returnn_core._data.options import Ranks, Settings
from returnn_core._data.source import Array, Seq, Stream
from returnn_core._data.source_dataset import SourceDataset
from returnn_core._errors import examples

__all__ = ["ContractError", "check_dataset"]


class ContractError(AssertionError):
    """The dataset breaks the contract. The message says which rule, and where."""


def check_dataset(spec: Mapping[str, Any], *, partitions: int = 3, shards: int = 2) -> None:
    """Raise a ContractError unless the dataset with this dict keeps every rule.

    Use a corpus of a few dozen sequences: it is read about once per sequence. Set `partitions` or `shards` to 1 for a
    dataset that by design cannot be divided that way.
    """
    with open_dataset(spec) as dataset:
        for number in (1, 2):
            epoch = dataset.epoch(number)
            seqs = [seq for _, seq in epoch.numbered(threads=0)]
            _require(bool(seqs), f"Epoch {number} is empty, so there is nothing to check.")
            _require(epoch.size in (None, len(seqs)), f"Epoch {number} promises {epoch.size}, but has {len(seqs)}.")
            _check_streams(dataset.streams, seqs)
            _check_repeatable(dataset, epoch, seqs)
            if isinstance(epoch, IndexedEpoch):
                _check_random_access(epoch, seqs)
            _check_resuming(epoch, seqs)
        _check_pickling(dataset, seqs, number)
    _attempt(dataset.close, "Closing a second time")
    if isinstance(dataset, SourceDataset) and hasattr(dataset.source, "close"):
        _attempt(dataset.source.close, "Closing the source a second time")
    _check_division(spec, partitions, shards)


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ContractError(message)


def _attempt(action: Callable[[], Any], what: str) -> Any:
    try:
        return action()
    except Exception as error:
        raise ContractError(f"{what} fails: {error!r}") from error


def _equal(a: Mapping[str, Array], b: Mapping[str, Array]) -> bool:
    return a.keys() == b.keys() and all(
        (a[key].dtype == b[key].dtype or a[key].dtype.kind == b[key].dtype.kind == "U")
        and np.array_equal(a[key], b[key], equal_nan=a[key].dtype.kind == "f")
        for key in a
    )


def _require_same(got: Iterable[Seq], expected: Sequence[Seq], what: str) -> None:
    got = list(got)
    _require([seq.tag for seq in got] == [seq.tag for seq in expected], f"{what} gives other tags.")
    for a, b in zip(got, expected, strict=True):
        _require(_equal(a.data, b.data), f"{what} gives other data for {a.tag!r}.")


def _same_batch(a: Batch, b: Batch) -> bool:
    return list(a.tags) == list(b.tags) and _equal(a.data, b.data) and _equal(a.lengths, b.lengths)


def _check_streams(streams: Mapping[str, Stream], seqs: Sequence[Seq]) -> None:
    for seq in seqs:
        _require(isinstance(seq.tag, str), f"The tag {seq.tag!r} is not a str.")
        _require(seq.data.keys() == streams.keys(), f"{seq.tag!r} has {sorted(seq.data)}, not {sorted(streams)}.")
        for key, stream in streams.items():
            array, place = seq.data[key], f"{key!r} of {seq.tag!r}"
            _require(isinstance(array, np.ndarray), f"{place} is not a NumPy array.")
            is_text = stream.dtype == "string" and array.dtype.kind in "OSUT"
            _require(is_text or array.dtype.name == stream.dtype, f"{place} is {array.dtype}, not {stream.dtype}.")
            shape = (None,) * stream.has_time + stream.shape
            fits = len(shape) == array.ndim and all(a in (None, b) for a, b in zip(shape, array.shape, strict=True))
            _require(fits, f"{place} has the shape {array.shape}, but its stream says {shape}.")
            if stream.sparse and stream.dim and array.size:
                _require(array.min() >= 0 and array.max() < stream.dim, f"{place} leaves the {stream.dim} classes.")


def _check_repeatable(dataset: Dataset, epoch: Epoch, seqs: Sequence[Seq]) -> None:
    kept = [Seq(seq.tag, {key: array.copy() for key, array in seq.data.items()}) for seq in seqs]
    _require_same((seq for _, seq in epoch.numbered(threads=0)), kept, "Reading an epoch again")
    _require_same((seq for _, seq in dataset.epoch(epoch.number).numbered(threads=4)), kept, "Reading in threads")


def _check_random_access(epoch: IndexedEpoch, seqs: Sequence[Seq]) -> None:
    positions = np.random.default_rng(0).integers(len(seqs), size=len(seqs) + 2)
    expected = [seqs[position] for position in positions]
    _require_same(epoch.read(positions), expected, "Reading out of order and with repeats")
    _require(list(epoch.tags(positions)) == [seq.tag for seq in expected], "tags() disagrees with what is read.")
    for key, lengths in epoch.lengths().items():
        _require(lengths.tolist() == [len(seq.data[key]) for seq in seqs], f"lengths() is not exact for {key!r}.")
    keys = _paddable_keys(epoch)
    _require(_same_batch(epoch.read_padded(positions, keys), pad(expected, keys)), "read_padded disagrees with read.")


def _paddable_keys(epoch: Epoch) -> list[str]:
    return [key for key, stream in epoch.dataset.streams.items() if None not in stream.shape]


def _check_resuming(epoch: Epoch, seqs: Sequence[Seq]) -> None:
    positions = [position for position, _ in epoch.numbered(threads=0)]  # Skipped sequences leave gaps.
    for done, start in enumerate([*positions, positions[-1] + 1]):
        resumed = epoch.dataset.epoch(epoch.number).numbered(start, threads=0)
        _require_same((seq for _, seq in resumed), seqs[done:], f"Resuming at position {start}")
    rules, keys = Batching(max_seqs=3), _paddable_keys(epoch)
    batches = list(iter_batches(epoch, rules, keys=keys))
    for done, batch in enumerate(batches, 1):
        rest = list(iter_batches(epoch, rules, keys=keys, start=batch.end))
        same = len(rest) == len(batches) - done and all(map(_same_batch, rest, batches[done:]))
        _require(same, f"Resuming after batch {done} gives other batches.")


def _check_pickling(dataset: Dataset, seqs: Sequence[Seq], number: int) -> None:
    with _attempt(lambda: pickle.loads(pickle.dumps(dataset)), "Pickling the dataset") as copy:
        _require_same(copy.epoch(number), seqs, "A pickled copy")
    if isinstance(dataset, SourceDataset):
        source = _attempt(lambda: pickle.loads(pickle.dumps(dataset.source)), "Pickling the source after reads")
        with SourceDataset(dataset.options, source) as copy:
            _require_same(copy.epoch(number), seqs, "A pickled source")


def _check_division(spec: Mapping[str, Any], partitions: int, shards: int) -> None:
    def count_tags(partitions: int, shards: int) -> Counter[str]:
        found: Counter[str] = Counter()
        for shard in range(shards):
            division = {"partition_epoch": partitions, "repeat_epoch": 1, "_num_shards": shards, "_shard_index": shard}
            # Opening would refuse an option that the class ignores. This shows what ignoring it does.
            with open_dict({**spec, **division}, None, {}, Ranks(), Settings.current(), watch=False) as dataset:
                found.update(seq.tag for number in range(1, partitions + 1) for seq in dataset.epoch(number))
        return found

    whole, divided = count_tags(1, 1), count_tags(partitions, shards)
    lost, repeated = examples(whole - divided) or "none", examples(divided - whole) or "none"
    _require(whole == divided, f"{partitions} partitions of {shards} shards lose {lost} and repeat {repeated}.")
