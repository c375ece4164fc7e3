"""Opening files, with one bound on the open handles of all datasets in a process."""

import os
import resource
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

import attrs
import h5py

from returnn_core import UserError
from returnn_core.kit import Array, FilePath, FileStamp, log

T = TypeVar("T")

# What h5py raises for a damaged file depends on where the library notices it.
H5_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError, MemoryError)
_MIN_CACHE_BYTES = 1 << 20
_LOCKING_CLASH = (
    "Other code in this process has {} open with file locking, and HDF5 allows one setting per file. "
    "Close it there, or open it with locking=False."
)


def open_hdf(path: str) -> h5py.File:
    """Open for reading, without the locks that fail on some network mounts."""
    try:
        return _open_unlocked(path)
    except OSError as error:
        if error.errno:
            raise UserError(f"Cannot open {path}: {os.strerror(error.errno)}. Check the file and its disk.") from None
        if not os.path.getsize(path):
            fault = "is empty"
        elif "truncated file" in str(error):
            fault = "is cut short"
        elif not h5py.is_hdf5(path):
            fault = "is not an HDF5 file"
        else:
            fault = f"is damaged, or still open for writing ({error})"
        raise UserError(f"{path} {fault}. Copy or write it again.") from None


def _open_unlocked(path: str) -> h5py.File:
    for locking in (False, None, True):
        try:
            root = h5py.File(path, "r", driver="sec2", locking=locking)
        except OSError as error:
            if "file locking" not in str(error):
                raise
            continue
        if locking is not False:
            log.warning(_LOCKING_CLASH.format("%s"), path)
        return root
    raise UserError(_LOCKING_CLASH.format(path))


@attrs.frozen(eq=False)
class KnownFile:
    """A file as it was when the dataset opened. Offsets from then must not be used on another file of that name."""

    path: str
    size: int
    stamp: FileStamp

    @classmethod
    def at(cls, path: FilePath) -> Self:
        stamp = FileStamp(path)
        # While a file is open anywhere in the process, HDF5 shows every new opening the layout that it read first.
        open_arrays.drop_path(stamp.path)
        return cls(stamp.path, os.path.getsize(stamp.path), stamp)

    def check_unchanged(self) -> None:
        self.stamp.check()


class Descriptor:
    """For positional reads, which need neither h5py's lock nor the interpreter's."""

    _number = -1

    def __init__(self, file: KnownFile) -> None:
        self._file = file
        try:
            self._number = os.open(file.path, os.O_RDONLY)
        except OSError as error:
            raise UserError(f"Cannot open {file.path}: {error.strerror}. Check the file and its disk.") from None

    def fill(self, buffer: memoryview, address: int) -> None:
        if address + len(buffer) > self._file.size:
            raise OSError("its address lies beyond the end of the file")
        count = os.preadv(self._number, [buffer], address)
        while count < len(buffer):
            if not count:
                raise OSError("the file ends too early")
            buffer = buffer[count:]
            address += count
            count = os.preadv(self._number, [buffer], address)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # At exit, `os` may go first.
        if self._number >= 0:
            close(self._number)


class OpenArrays:
    """An h5py file that keeps its arrays open, and with them their chunk caches."""

    def __init__(self, file: KnownFile) -> None:
        self.root = open_hdf(file.path)
        self._arrays: dict[str, h5py.Dataset] = {}

    def read_into(self, out: Array, name: str, start: int) -> None:
        out[...] = self.array(name)[start : start + len(out)]

    def array(self, name: str) -> h5py.Dataset:
        if name not in self._arrays:
            self._arrays[name] = open_array(self.root, name)
        return self._arrays[name]


def open_array(root: h5py.File, name: str) -> h5py.Dataset:
    """With a cache for two full-width rows of chunks, since a chunk that does not fit is unpacked for every read."""
    array = root[name]
    if not array.chunks or not array.size:
        return array
    access = array.id.get_access_plist()
    slots, _, policy = access.get_chunk_cache()
    access.set_chunk_cache(slots, max(_MIN_CACHE_BYTES, 2 * array.chunks[0] * (array.nbytes // len(array))), policy)
    del array  # The first opening of an array decides on its cache.
    return h5py.Dataset(h5py.h5d.open(root.id, name.encode(), access), readonly=True)


class _Pool(Generic[T]):
    """The most recently used handles. One that drops out closes when the last thread that reads from it lets go."""

    def __init__(self, open_file: Callable[[KnownFile], T], most: int, share_of_limit: float) -> None:
        self._open = open_file
        self._most = most
        self._share = share_of_limit
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._handles: OrderedDict[KnownFile, T] = OrderedDict()

    def get(self, file: KnownFile) -> T:
        with self._lock:
            handle = self._handles.get(file)
            if handle is not None:
                self._handles.move_to_end(file)
                return handle
        file.check_unchanged()
        handle = self._open(file)
        room = self._most
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if limit != resource.RLIM_INFINITY:
            room = min(room, max(1, int(limit * self._share)))
        with self._lock:
            self._handles[file] = handle
            dropped = [self._handles.popitem(last=False) for _ in range(len(self._handles) - room)]
        dropped.clear()  # Outside the lock, as closing may wait for h5py's.
        return handle

    def drop(self, file: KnownFile) -> T | None:
        with self._lock:
            return self._handles.pop(file, None)

    def drop_path(self, path: str) -> None:
        with self._lock:
            files = [file for file in self._handles if file.path == path]
        for file in files:
            self.drop(file)


descriptors = _Pool(Descriptor, most=1024, share_of_limit=1 / 4)
open_arrays = _Pool(OpenArrays, most=256, share_of_limit=1 / 8)


class LoadLock:
    """Lets one thread load something for all. A forked or unpickled copy starts unlocked."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    def __call__(self) -> threading.Lock:
        return self._by_process.setdefault(os.getpid(), threading.Lock())

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadLock, ()


os.register_at_fork(after_in_child=descriptors.reset)
os.register_at_fork(after_in_child=open_arrays.reset)
