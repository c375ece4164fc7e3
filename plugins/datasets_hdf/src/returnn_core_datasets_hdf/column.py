"""One data key across all files of a dataset."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from returnn_core import BadSequenceError
from returnn_core.kit import Array, Indices
from returnn_core_datasets_hdf.handles import H5_ERRORS, LoadLock
from returnn_core_datasets_hdf.layout import Layout
from returnn_core_datasets_hdf.rows import Rows

# A key with short sequences is kept in memory, as a read for each would cost more than its bytes do.
_MAX_KEPT_BYTES = 1 << 27
_MAX_KEPT_BYTES_PER_SEQ = 1 << 12
_SHARE_READ_BEFORE_KEEPING = 1 / 256
_CPU_CACHE_BYTES = 1 << 20


def join(parts: Sequence[Array]) -> Array:
    joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
    joined.flags.writeable = False  # Callers get this very array.
    return joined


class Column:
    def __init__(self, key: str, layouts: Sequence[Layout]) -> None:
        stored = [layout.keys[key] for layout in layouts]
        self.lengths = join([part.lengths for part in stored])
        self._dtype, self._row_shapes = stored[0].dtype, [part.row_shape for part in stored]
        self.uniform = len(set(self._row_shapes)) == 1
        self._rows = [Rows(layout.file, part.name) for layout, part in zip(layouts, stored, strict=True)]
        self._first_seqs = np.cumsum([0, *(layout.count for layout in layouts)])
        self._lock = LoadLock()
        self._kept: Array | None = None
        self._reads_until_kept: float | None = None

    @cached_property
    def _offsets(self) -> Indices:
        """Where each sequence starts, as if the files were one, and where the last ends."""
        offsets = np.zeros(len(self.lengths) + 1, np.int64)
        offsets[1:] = self.lengths
        return np.cumsum(offsets, out=offsets)

    def locate(self, indices: Indices) -> tuple[list[int], list[int]]:
        """The number of each sequence's file, and its first row there."""
        files = self._first_seqs.searchsorted(indices, "right") - 1
        return files.tolist(), (self._offsets[indices] - self._offsets[self._first_seqs[files]]).tolist()

    def read(self, indices: Indices, tags: Sequence[str]) -> list[Array]:
        lengths = self.lengths[indices].tolist()
        if (kept := self._in_memory(len(indices))) is not None:
            starts = self._offsets[indices].tolist()
            return [kept[start : start + length].copy() for start, length in zip(starts, lengths, strict=True)]
        return self._read_each(
            indices, tags, lambda n, file: np.empty((lengths[n], *self._row_shapes[file]), self._dtype)
        )

    def read_padded(self, indices: Indices, tags: Sequence[str]) -> Array:
        """Only for a uniform column."""
        lengths = self.lengths[indices]
        longest = int(lengths.max(initial=0))
        if (kept := self._in_memory(len(indices))) is not None:
            steps = np.arange(longest)
            padded: Array = kept.take(self._offsets[indices][:, None] + steps, axis=0, mode="clip")
            padded[steps >= lengths[:, None]] = 0
            return padded
        padded, ends = np.empty((len(indices), longest, *self._row_shapes[0]), self._dtype), lengths.tolist()
        if padded.nbytes <= _CPU_CACHE_BYTES:
            padded.fill(0)
        else:  # Zeroing the padding alone spares a pass through memory.
            for row, end in zip(padded, ends, strict=True):
                row[end:] = 0
        self._read_each(indices, tags, lambda n, _: padded[n, : ends[n]])
        return padded

    def release(self) -> None:
        self._kept = self._reads_until_kept = None

    def _read_each(self, indices: Indices, tags: Sequence[str], room_for: Callable[[int, int], Array]) -> list[Array]:
        """`room_for(position in this read, file number)` gives the array to fill."""
        arrays = []
        for position, (file, start) in enumerate(zip(*self.locate(indices), strict=True)):
            out, rows = room_for(position, file), self._rows[file]
            try:
                rows.read_into(out, start)
            except H5_ERRORS as error:
                raise BadSequenceError(
                    f"{rows.file.path}: cannot read {rows.name!r} of {tags[position]!r} ({error}). "
                    "Copy or write the file again."
                ) from None
            arrays.append(out)
        return arrays

    def _in_memory(self, reads: int) -> Array | None:
        if self._kept is not None or self._reads_until_kept == math.inf:
            return self._kept
        with self._lock():
            if self._reads_until_kept is None:
                self._reads_until_kept = len(self.lengths) * _SHARE_READ_BEFORE_KEEPING if self._small() else math.inf
            self._reads_until_kept -= reads
            if self._reads_until_kept <= 0:
                self._kept = self._load()
                self._reads_until_kept = math.inf
            return self._kept

    def _small(self) -> bool:
        size = int(self._offsets[-1]) * math.prod(self._row_shapes[0]) * self._dtype.itemsize
        limit = min(_MAX_KEPT_BYTES, _MAX_KEPT_BYTES_PER_SEQ * len(self.lengths))
        return self.uniform and not self._dtype.hasobject and 0 < size <= limit

    def _load(self) -> Array | None:
        bounds = self._offsets[self._first_seqs].tolist()
        whole = np.empty((bounds[-1], *self._row_shapes[0]), self._dtype)
        try:
            for number, rows in enumerate(self._rows):
                rows.read_all_into(whole[bounds[number] : bounds[number + 1]])
        except H5_ERRORS:
            return None  # Single reads will name the damaged sequences, and deliver the others.
        return whole
