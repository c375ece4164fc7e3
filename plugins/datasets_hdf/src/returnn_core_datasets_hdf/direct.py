"""Reads that take only the addresses from h5py, and the bytes straight from the file."""

import math
from array import array as packed_list
from typing import Any, Protocol

import h5py
import numpy as np

from returnn_core.kit import Array
from returnn_core_datasets_hdf.handles import Descriptor


class DirectReader(Protocol):
    def read_into(self, out: Array, start: int, file: Descriptor) -> None:
        """Fill `out`, which is contiguous, native and not empty, with the rows from `start` on."""


def chunk_grid(array: h5py.Dataset) -> tuple[int, ...]:
    """The number of chunks along each axis."""
    return tuple(-(-size // step) for size, step in zip(array.shape, array.chunks or array.shape, strict=True))


def is_plain(array: h5py.Dataset, root: h5py.File) -> bool:
    """Whether the bytes in this very file are the values, as NumPy lays them out."""
    creation = array.id.get_create_plist()
    layout = creation.get_layout()
    # HDF5 versions disagree on whether a chunk's address includes the user block.
    indexed = layout == h5py.h5d.CHUNKED and hasattr(array.id, "chunk_iter") and not root.userblock_size
    return bool(
        (indexed or layout == h5py.h5d.CONTIGUOUS)
        and not creation.get_nfilters()
        and not creation.get_external_count()
        and array.id.fileno == root.id.fileno
        and array.dtype.kind in "biuf"
        and array.dtype.isnative
        and array.id.get_type() == h5py.h5t.py_create(array.dtype, logical=True)
    )


def direct_reader(array: h5py.Dataset) -> DirectReader | None:
    """For a plain array. None if parts of it were never written, and so have no address."""
    row_bytes = array.nbytes // len(array)
    if not array.chunks:
        address = array.id.get_offset()
        if address is None or array.id.get_storage_size() != array.nbytes:
            return None
        return _Contiguous(address, row_bytes)
    addresses = _chunk_addresses(array)
    if addresses is None:
        return None
    if array.chunks[1:] == array.shape[1:]:
        return _FullWidthChunks(addresses.ravel(), array.chunks[0], row_bytes)
    return _Tiles(addresses, array.chunks, array.dtype)


def _chunk_addresses(array: h5py.Dataset) -> Array | None:
    corners, found = packed_list("q"), packed_list("q")
    add_corner, add_address = corners.extend, found.append

    def note(chunk: Any) -> None:
        add_corner(chunk[0])
        add_address(chunk[2])

    array.id.chunk_iter(note)
    grid = chunk_grid(array)
    places = np.frombuffer(corners, np.int64).reshape(-1, len(grid))
    places //= array.chunks
    if len(found) != math.prod(grid) or (places >= grid).any():
        return None
    addresses = np.full(grid, -1, np.int64)
    addresses[tuple(places.T)] = np.frombuffer(found, np.int64)
    if addresses.min() < 0:
        return None
    return addresses


def _bytes_of(out: Array) -> memoryview:
    return out.reshape(-1).view(np.uint8).data


def _read_chunks(file: Descriptor, buffer: memoryview, addresses: list[int], size: int, skip: int = 0) -> None:
    """Fill `buffer` from chunks of `size` bytes, `skip` bytes into the first. Neighbours share one read."""
    start, end, filled = addresses[0] + skip, addresses[0], 0
    for address in addresses:
        if address != end:
            file.fill(buffer[filled : filled + end - start], start)
            filled, start = filled + end - start, address
        end = address + size
    file.fill(buffer[filled:], start)


class _Contiguous:
    def __init__(self, address: int, row_bytes: int) -> None:
        self._address, self._row_bytes = address, row_bytes

    def read_into(self, out: Array, start: int, file: Descriptor) -> None:
        file.fill(_bytes_of(out), self._address + start * self._row_bytes)


class _FullWidthChunks:
    def __init__(self, addresses: Array, height: int, row_bytes: int) -> None:
        self._addresses, self._height, self._row_bytes = addresses, height, row_bytes

    def read_into(self, out: Array, start: int, file: Descriptor) -> None:
        first, skip = divmod(start, self._height)
        addresses = self._addresses[first : (start + len(out) - 1) // self._height + 1].tolist()
        _read_chunks(file, _bytes_of(out), addresses, self._height * self._row_bytes, skip * self._row_bytes)


class _Tiles:
    """Chunks that split the feature axes, as RETURNN's writer makes them."""

    def __init__(self, addresses: Array, chunk: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._addresses, self._chunk, self._dtype = addresses, chunk, dtype
        self._chunk_bytes = math.prod(chunk) * dtype.itemsize
        # NumPy moves a chunk's row much faster as one opaque item than as numbers.
        self._strip = np.dtype((np.void, chunk[-1] * dtype.itemsize))
        rank = len(chunk)
        self._interleaved = [axis + offset for axis in range(rank) for offset in (0, rank)][:-1]
        self._covered = [count * size for count, size in zip(addresses.shape[1:], chunk[1:], strict=True)]

    def read_into(self, out: Array, start: int, file: Descriptor) -> None:
        height = self._chunk[0]
        first, skip = divmod(start, height)
        addresses = self._addresses[first : (start + len(out) - 1) // height + 1]
        stored = np.empty(addresses.size * self._chunk_bytes, np.uint8)
        _read_chunks(file, stored.data, addresses.ravel().tolist(), self._chunk_bytes)
        strips = stored.view(self._strip).reshape(addresses.shape + self._chunk[:-1])
        rows = strips.transpose(self._interleaved).copy().view(self._dtype).reshape(-1, *self._covered)
        out[...] = rows[skip:][tuple(map(slice, out.shape))]
