"""HDFDatasetWriter: one epoch of any dataset as a file for HDFDataset."""

import math
import os
from array import array as packed_list
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any, Self

import numpy as np

from returnn_core import Dataset, Seq, UserError, open_dataset
from returnn_core.kit import Array, Epoch, FilePath, Progress, error_context, log
from returnn_core_datasets_hdf.appending import Appender, describe_target, stored_dtype, target_array_name
from returnn_core_datasets_hdf.draft import Draft
from returnn_core_datasets_hdf.layout import INPUTS
from returnn_core_datasets_hdf.strings import encode, fixed_width

_LEFT_OUT = ("raw", "orth")


class HDFDatasetWriter:
    """Writes one epoch of a dataset to a file for HDFDataset, with `dump_from_dataset`.

    The file appears at `close()`, or when a `with` block ends without an exception. It replaces any of its name.
    """

    def __init__(self, filename: FilePath) -> None:
        self.filename = os.fspath(filename)
        self._draft = Draft(filename)
        self._dumped = False

    def dump_from_dataset(
        self,
        dataset: Any,
        epoch: int = 1,
        start_seq: int = 0,
        end_seq: float = math.inf,
        use_progress_bar: bool = True,
    ) -> None:
        """Store the positions from `start_seq` to `end_seq`, both included, of anything that `open_dataset` takes."""
        if self._dumped or not self._draft.is_open:
            raise UserError(f"The writer of {self.filename} is used up. Open a new one for each dump.")
        try:
            with ExitStack() as opened:
                if not isinstance(dataset, Dataset):
                    dataset = opened.enter_context(open_dataset(dataset))
                dump = _Dump(self._draft, dataset)
                for seq in _selected(dataset.epoch(epoch), start_seq, end_seq, use_progress_bar):
                    dump.add(seq)
                dump.finish()
        except BaseException:
            self._draft.discard()
            raise
        self._dumped = True

    def close(self) -> None:
        """Give the finished file its name."""
        if self._draft.is_open and self._dumped:
            self._draft.publish()
        elif self._draft.is_open:
            self._draft.discard()
            log.warning("%s is not written, as dump_from_dataset was never called.", self.filename)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self._draft.discard()
        self.close()


def _selected(epoch: Epoch, start: int, end: float, report: bool) -> Iterator[Seq]:
    if not 0 <= start <= end:
        raise UserError(f"start_seq is {start} and end_seq is {end}. Use 0 <= start_seq <= end_seq.")
    count = 0
    total = None
    if epoch.size is not None:
        total = min(epoch.size, end + 1) - start
    with closing(epoch.numbered(start)) as numbered, Progress("Storing", total, "seqs") as progress:
        for position, seq in numbered:
            if position <= end:
                count += 1
                yield seq
            if position >= end:
                break
            if report:
                progress.update(count)
    if not count:
        raise UserError(
            f"{epoch.place} has no sequence from position {start} on in epoch {epoch.number}. "
            "Check start_seq, the epoch and the dataset's filters."
        )
    log.info("%s: stored %d sequences of epoch %d.", epoch.place, count, epoch.number)


def _array_names(dataset: Dataset) -> dict[str, str]:
    """The array for each key, in the order of the length table's columns."""
    keys = [key for key in dataset.streams if key not in _LEFT_OUT]
    if not keys:
        raise UserError(f"Dataset {dataset.name!r} has no keys besides {_LEFT_OUT}, which are not stored. Add one.")
    inputs = [key for key in keys if key not in dataset.target_keys]
    names = {}
    if "data" in inputs:
        names["data"] = INPUTS
    elif inputs:
        names[inputs[0]] = INPUTS
    targets = {key: key for key in keys if key not in names}
    if "data" in targets:
        targets["data"] = "data" if "classes" in targets else "classes"
        if names and targets["data"] == "data":  # The name of the inputs on reading.
            names, targets = {}, {key: key for key in keys}
    return names | {key: target_array_name(targets[key]) for key in sorted(targets, key=targets.__getitem__)}


class _Dump:
    def __init__(self, draft: Draft, dataset: Dataset) -> None:
        self._draft, self._streams, self._names = draft, dataset.streams, _array_names(dataset)
        self._appenders: dict[str, Appender] = {}
        self._tags: list[bytes] = []
        self._lengths = packed_list("i")

    def add(self, seq: Seq) -> None:
        with error_context(f"{self._draft.path}, sequence {seq.tag!r}"):
            self._tags += encode([seq.tag], "tag")
            frames = {key: self._frames(seq, key) for key in self._names}
        with self._draft.writing():
            for key, rows in frames.items():
                self._appenders[key].add(rows, self._draft.root)
                self._lengths.append(len(rows))

    def finish(self) -> None:
        root = self._draft.root
        with self._draft.writing():
            for group in ("data", "size", "labels"):
                root.require_group(f"targets/{group}")
            for key, appender in self._appenders.items():
                appender.flush(root)
                if appender.name != INPUTS:
                    name, ndim = appender.name.rpartition("/")[2], 1 + len(appender.row_shape)
                    labels = self._streams[key].labels or [f"{name}-class-{n}" for n in range(self._dim(key))]
                    describe_target(root, name, self._dim(key), ndim, _storable(labels, key))
            root["seqTags"] = fixed_width(self._tags)
            root["seqLengths"] = np.array(self._lengths, np.int32).reshape(len(self._tags), -1)
            main_key = next(iter(self._names))
            if self._names[main_key] != INPUTS and "data" in self._names:
                main_key = "data"
            root.attrs["inputPattSize"] = self._dim(main_key)

    def _frames(self, seq: Seq, key: str) -> Array:
        if key not in seq.data:
            raise UserError(f"The key {key!r} is missing. Every sequence needs every key.")
        rows = np.array(seq.data[key], ndmin=1)
        if key not in self._appenders:
            dtype = stored_dtype(self._streams[key].dtype, key)
            self._appenders[key] = Appender(self._names[key], dtype, rows.shape[1:])
        return self._appenders[key].conform(rows, key)

    def _dim(self, key: str) -> int:
        row_shape = self._appenders[key].row_shape
        if row_shape:
            return row_shape[-1]
        return self._streams[key].dim or 1


def _storable(labels: Any, key: str) -> list[bytes]:
    """Byte vocabularies have the label NUL, which readers take as the end of a string, here or in any writer's file."""
    return encode((label.partition("\0")[0] for label in labels), f"label of {key!r}")
