"""The rows of one array in one file, through h5py at first and directly once that pays."""

import math

import h5py

from returnn_core.kit import Array, log
from returnn_core_datasets_hdf.direct import DirectReader, chunk_grid, direct_reader, is_plain
from returnn_core_datasets_hdf.handles import KnownFile, LoadLock, descriptors, open_arrays

# Listing millions of chunks takes seconds, which a first batch or a short look at the data should not wait for.
_CHUNKS_LISTED_PER_READ = 1024
_BLOCK_BYTES = 1 << 22
_BLOCK_ROWS = 1 << 16  # HDF5 needs kilobytes for each chunk of a read, and a chunk may be a single row.


class Rows:
    def __init__(self, file: KnownFile, name: str) -> None:
        self.file = file
        self.name = name
        self._lock = LoadLock()
        self._direct: DirectReader | None = None
        self._reads_until_direct: float | None = None  # None before the first read.

    def read_into(self, out: Array, start: int) -> None:
        """Fill the contiguous array `out` with the rows from `start` on."""
        if not out.size:
            return
        direct = self._direct or self._count_reads(1)
        if direct:
            direct.read_into(out, start, descriptors.get(self.file))
        else:
            open_arrays.get(self.file).read_into(out, self.name, start)

    def read_all_into(self, out: Array, start: int = 0) -> None:
        """`read_into` for many rows at once."""
        if not out.size:
            return
        self._count_reads(out.size)
        step = min(max(1, _BLOCK_BYTES // out[:1].nbytes), _BLOCK_ROWS)
        for first in range(0, len(out), step):
            self.read_into(out[first : first + step], start + first)

    def _array(self) -> h5py.Dataset:
        return open_arrays.get(self.file).array(self.name)

    def _count_reads(self, count: int) -> DirectReader | None:
        with self._lock():
            if self._reads_until_direct is None:
                self._reads_until_direct = self._first_look()
            self._reads_until_direct -= count
            if self._reads_until_direct <= 0:
                self._reads_until_direct = math.inf
                self._direct = direct_reader(self._array())
                if self._direct:
                    open_arrays.drop(self.file)
            return self._direct

    def _first_look(self) -> float:
        """After how many reads to go direct."""
        array = self._array()
        chunks = math.prod(chunk_grid(array))
        if array.chunks:
            complete = array.id.get_num_chunks() >= chunks
        else:
            complete = array.is_virtual or array.id.get_storage_size() > 0
        if not complete:
            log.warning(
                "%s: parts of %r were never written, and read as %s. If its writer stopped early, write it again.",
                self.file.path,
                self.name,
                array.fillvalue,
            )
        if complete and is_plain(array, open_arrays.get(self.file).root):
            return chunks / _CHUNKS_LISTED_PER_READ
        return math.inf
