"""HDFDataset: sequences stored one after another in HDF5 files."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from returnn_core import EpochContext, Seq, Stream, UserError
from returnn_core.kit import Array, Batch, FilePath, FrameWindow, Indices, PackedStrings, cf, pad, suggest
from returnn_core_datasets_hdf.column import Column, join
from returnn_core_datasets_hdf.handles import LoadLock, descriptors, open_arrays
from returnn_core_datasets_hdf.joining import joint_streams, listed_paths, read_layouts
from returnn_core_datasets_hdf.layout import INPUTS
from returnn_core_datasets_hdf.tags import read_tags


class HDFDataset:
    """A `Source` over the sequences of HDF5 `files`, one file after another.

    Name it in a dataset dict: `{"class": "HDFDataset", "files": [...]}`. `window` puts each frame of `data`
    side by side with its neighbours. `cache_byte_size` is accepted for RETURNN's configs; it never changes a result.
    """

    def __init__(
        self,
        files: Iterable[FilePath] | FilePath,
        *,
        cache_byte_size: int = 0,
        use_cache_manager: bool = False,
        window: int = 1,
        allow_external_files: bool = False,
    ) -> None:
        self._window = FrameWindow(window)
        paths = listed_paths(files)
        if use_cache_manager:
            paths = [cf(path) for path in paths]
        layouts = read_layouts(paths, allow_external_files)
        self.streams: dict[str, Stream] = joint_streams(layouts, allow_external_files)
        if self._window.size > 1 and layouts:
            self.streams["data"] = self._window.widen(self.streams.get("data"))
        self.target_keys = [key for key in self.streams if layouts[0].keys[key].name != INPUTS]
        self._files = [layout.file for layout in layouts]
        self._columns = {key: Column(key, layouts) for key in self.streams}
        # The first column of each file's length table, which may be that of a dropped key.
        first_keys = {next(iter(layout.keys)) for layout in layouts}
        if len(first_keys) == 1:
            self._sort_lengths = self._columns[first_keys.pop()].lengths
        else:
            self._sort_lengths = join([np.zeros(0, np.int32), *(layout.sort_lengths for layout in layouts)])
        self._lock = LoadLock()
        self._tags: PackedStrings | None = None

    def __len__(self) -> int:
        return len(self._sort_lengths)

    def tags(self) -> PackedStrings:
        if self._tags is None:
            with self._lock():
                if self._tags is None:
                    self._tags = read_tags(self._files)
        return self._tags

    def lengths(self) -> Mapping[str, Array]:
        return {key: column.lengths for key, column in self._columns.items()}

    def sort_lengths(self) -> Array:
        return self._sort_lengths

    def times(self, index: int) -> Array | None:
        """The time stamps of a sequence, one row per input frame. None if its file has none."""
        column = self._columns.get("data") or next(iter(self._columns.values()))
        (number,), (start,) = column.locate(np.array([range(len(self))[index]]))
        file = self._files[number]
        stop = start + int(column.lengths[index])
        stored = open_arrays.get(file).root.get("times")
        if stored is None:
            return None
        times = np.asarray(stored[start:stop])
        file.check_unchanged()
        if len(stored) < stop:
            raise UserError(
                f"{file.path}: 'times' has {len(stored)} rows, fewer than the inputs. Write the file again."
            )
        return times

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        return self._read(indices, self._columns)

    def read_padded(self, indices: Indices, keys: Collection[str], epoch: EpochContext) -> Batch:
        for key in keys:
            if key not in self._columns:
                raise UserError(f"There is no data key {key!r}. {suggest(key, self._columns)}")
        if self._window.size > 1 or not all(self._columns[key].uniform for key in keys):
            return pad(self._read(indices, keys), keys)
        tags = self.tags().take(indices)
        data = {key: self._columns[key].read_padded(indices, tags) for key in keys}
        return Batch(tags, data, {key: self._columns[key].lengths[indices].astype(np.int32) for key in keys})

    def close(self) -> None:
        for file in self._files:
            descriptors.drop(file)
            open_arrays.drop(file)
        for column in self._columns.values():
            column.release()

    def _read(self, indices: Indices, keys: Collection[str]) -> list[Seq]:
        tags = self.tags().take(indices)
        seqs = [Seq(tag, {}) for tag in tags]
        for key in keys:
            arrays = self._columns[key].read(indices, tags)
            if key == "data" and self._window.size > 1:
                arrays = [self._window.stack(array) for array in arrays]
            for seq, array in zip(seqs, arrays, strict=True):
                seq.data[key] = array
        return seqs
