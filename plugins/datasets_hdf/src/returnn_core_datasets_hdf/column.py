"""One data key across all files of a dataset."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from returnn_core import BadSequenceError
from returnn_core.kit import Array, Indices
from returnn_core_datasets_hdf.handles import H5_ERRORS, LoadLock
from returnn_core_datasets_hdf.kept import load_if_small
from returnn_core_datasets_hdf.layout import Layout
from returnn_core_datasets_hdf.rows import Rows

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
        self._stream = stored[0].stream
        self._dtype = stored[0].dtype
        self._row_shapes = [part.row_shape for part in stored]
        self.uniform = len(set(self._row_shapes)) == 1
        self._rows = [Rows(layout.file, part.name) for layout, part in zip(layouts, stored, strict=True)]
        self._first_seqs = np.cumsum([0, *(layout.count for layout in layouts)])
        self._lock = LoadLock()
        self._kept: Array | None = None
        self._reads = 0
        self._has_tried_keeping = False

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
        kept = self._in_memory(indices)
        if kept is not None:
            spans = zip(self._offsets[indices].tolist(), lengths, strict=True)
            return [kept[start : start + length].astype(self._dtype) for start, length in spans]
        return self._read_each(
            indices, tags, lambda n, file: np.empty((lengths[n], *self._row_shapes[file]), self._dtype)
        )

    def read_padded(self, indices: Indices, tags: Sequence[str]) -> Array:
        """Only for a uniform column."""
        lengths = self.lengths[indices]
        longest = int(lengths.max(initial=0))
        kept = self._in_memory(indices)
        if kept is not None:
            steps = np.arange(longest)
            padded: Array = kept.take(self._offsets[indices][:, None] + steps, axis=0, mode="clip")
            padded[steps >= lengths[:, None]] = 0
            return padded.astype(self._dtype, copy=False)
        padded = np.empty((len(indices), longest, *self._row_shapes[0]), self._dtype)
        ends = lengths.tolist()
        if padded.nbytes <= _CPU_CACHE_BYTES:
            padded.fill(0)
        else:  # Zeroing the padding alone spares a pass through memory.
            for row, end in zip(padded, ends, strict=True):
                row[end:] = 0
        self._read_each(indices, tags, lambda n, _: padded[n, : ends[n]])
        return padded

    def release(self) -> None:
        self._kept = None
        self._reads = 0
        self._has_tried_keeping = False

    def _read_each(self, indices: Indices, tags: Sequence[str], room_for: Callable[[int, int], Array]) -> list[Array]:
        """`room_for(position in this read, file number)` gives the array to fill."""
        files, starts = self.locate(indices)
        arrays: list[Array] = []
        try:
            for file, start in zip(files, starts, strict=True):
                out = room_for(len(arrays), file)
                self._rows[file].read_into(out, start)
                arrays.append(out)
        except H5_ERRORS as error:
            rows = self._rows[files[len(arrays)]]
            raise BadSequenceError(
                f"{rows.file.path}: cannot read {rows.name!r} of {tags[len(arrays)]!r} ({error}). "
                "Copy or write the file again."
            ) from None
        finally:  # Also after a failure, since a changed file is no bad sequence to pass over.
            self._check_unchanged(set(files))
        return arrays

    def _check_unchanged(self, files: Iterable[int]) -> None:
        for file in files:
            self._rows[file].file.check_unchanged()

    def _in_memory(self, indices: Indices) -> Array | None:
        """All rows, if they are few and enough of them have been asked for."""
        if not self._has_tried_keeping:
            with self._lock():
                self._reads += len(indices)
                if not self._has_tried_keeping and self._reads >= len(self.lengths) * _SHARE_READ_BEFORE_KEEPING:
                    self._kept = self._load()
                    self._has_tried_keeping = True
        kept = self._kept
        if kept is not None and len(indices):
            # Our copy is whole, but a worker or a resumed run would read the new file. One look a read finds that soon.
            self._check_unchanged([self._first_seqs.searchsorted(indices[0], "right") - 1])
        return kept

    def _load(self) -> Array | None:
        if not self.uniform:
            return None
        bounds = self._offsets[self._first_seqs]
        try:
            whole = load_if_small(self._rows, bounds, len(self.lengths), self._stream, self._row_shapes[0])
        except H5_ERRORS:
            return None  # Single reads will name the damaged sequences, and deliver the others.
        if whole is not None:
            self._check_unchanged(range(len(self._rows)))
        return whole
