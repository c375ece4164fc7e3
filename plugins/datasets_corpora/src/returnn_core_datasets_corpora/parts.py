"""A corpus as a list of parts, such as manifests or shards, whose rows follow each other."""

import bisect
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain

import numpy as np

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import Array, Indices, PackedStrings, log
from returnn_core_datasets_audio import RecordingSource, Row
from returnn_core_datasets_corpora.tars import Tar


class Part(ABC):
    path: str
    tags: PackedStrings

    @abstractmethod
    def row(self, index: int) -> Row: ...

    @abstractmethod
    def durations(self) -> Array:
        """The seconds of all rows."""


class PartedSource(RecordingSource):
    """A subclass opens its parts and hands them to `join`."""

    _tars: Sequence[Tar] = ()

    def join(self, parts: Sequence[Part], tars: Sequence[Tar] = ()) -> None:
        """`tars` are those that the parts read. They are closed with the source."""
        self._parts = parts
        self._tars = tars
        tar_paths = sorted((tar.path for tar in tars), key=os.path.basename)
        self._files_checksum = _checksum([part.path for part in parts] + tar_paths)
        self._starts = list(accumulate((len(part.tags) for part in parts), initial=0))
        if not len(self):
            raise UserError(f"{parts[0].path} holds no sequences. Is it the right file?")
        for part in parts:
            if not len(part.tags):
                log.warning("%s holds no sequences.", part.path)

    def __len__(self) -> int:
        return self._starts[-1]

    def tags(self) -> PackedStrings:
        if len(self._parts) == 1:
            return self._parts[0].tags
        return PackedStrings.of(chain.from_iterable(part.tags for part in self._parts))

    def durations(self) -> Array:
        return np.concatenate([part.durations() for part in self._parts])

    def rows(self, indices: Indices) -> Iterator[Row]:
        for index in indices.tolist():
            number = bisect.bisect_right(self._starts, index) - 1
            yield self._parts[number].row(index - self._starts[number])

    def fingerprint(self) -> str:
        """The core knows the files that options name, but not those of a folder, a range or a pattern."""
        return self._files_checksum

    def close(self) -> None:
        for tar in self._tars:
            tar.close()
        super().close()


def _checksum(paths: list[str]) -> str:
    """Of base names and sizes, which a copy keeps."""
    files = [(os.path.basename(path), os.path.getsize(path)) for path in dict.fromkeys(paths)]
    return f"#{zlib.crc32(ascii(files).encode()):08x}"


def pack(strings: Iterable[str], path: str) -> PackedStrings:
    try:
        return PackedStrings.of(strings)
    except ValueError:
        raise UserError(f"{path} has a name with a NUL character or with invalid UTF-8. Rename it.") from None


def measure(part: Part, seconds_at: Callable[[int], float]) -> Array:
    """The durations of a part that states none."""
    log.info("Measuring the %d sequences of %s, which states no durations.", len(part.tags), part.path)
    durations = np.zeros(len(part.tags))
    for index in range(len(durations)):
        with suppress(BadSequenceError):  # Reading the sequence reports the fault, where skip_bad_seqs applies.
            durations[index] = seconds_at(index)
    return durations
