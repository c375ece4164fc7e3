"""An HDF file that is written under a temporary name, and gets its own only when it is complete."""

import fcntl
import glob
import os
import secrets
import shutil
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import h5py

from returnn_core import UserError
from returnn_core.kit import FilePath, log, publish_file


class Draft:
    def __init__(self, filename: FilePath, from_copy: bool = False) -> None:
        self.path = os.path.realpath(filename)
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise UserError(f"{filename} is not a regular file. Name the file to write.")
        self._replaces = _stamp(self.path)
        # In the same directory, so that renaming is atomic. Short, so that it fits wherever the final name does.
        directory, name = os.path.split(self.path)
        stem = os.path.join(directory, f".{name[:40]}.{zlib.crc32(os.fsencode(name)):08x}")
        _remove_leftovers(stem)
        self.temporary = f"{stem}.{secrets.token_hex(4)}.tmp_write"
        self._abandon = weakref.finalize(self, _abandon, self.temporary, self.path, os.getpid())
        self._root: h5py.File | None = None
        self._unlock: Callable[[], object] = lambda: None
        with self.writing():
            descriptor = os.open(self.temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
            self._unlock = weakref.finalize(self, os.close, descriptor)
            with suppress(OSError):  # On a file system without locks, no leftover is removed either.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if from_copy:
                shutil.copy(self.path, self.temporary)
            # Without a chunk cache, a full disk shows in the write that meets it, not when h5py frees an object.
            self._root = h5py.File(self.temporary, "r+" if from_copy else "w", locking=False, rdcc_nbytes=0)

    @property
    def root(self) -> h5py.File:
        return self._root

    @property
    def is_open(self) -> bool:
        return self._abandon.alive

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A failure in the block leaves the draft half written, so it is discarded."""
        try:
            yield
        except BaseException as error:
            self.discard()
            if isinstance(error, OSError):
                reason = os.strerror(error.errno) if error.errno else error
                raise UserError(
                    f"Cannot write {self.path}: {reason}. Check the directory, its permissions and its free space."
                ) from None
            raise

    def publish(self) -> None:
        with self.writing():
            self.root.close()
            if _stamp(self.path) == self._replaces:
                publish_file(self.temporary, self.path)
                self._abandon.detach()
                self._unlock()
                return
            kept = self.temporary.removesuffix(".tmp_write")  # So that the next writer takes it for no leftover.
            os.rename(self.temporary, kept)
            self.temporary = kept
        self._abandon.detach()
        self._unlock()
        raise UserError(
            f"Something else wrote {self.path} meanwhile. It is left as it is, and the new file is {self.temporary}. "
            "Give that a name of its own."
        )

    def discard(self) -> None:
        if self._abandon.detach():
            with suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(self.temporary)
            with suppress(OSError, RuntimeError):
                if self._root is not None:
                    self._root.close()
            self._unlock()


def _remove_leftovers(stem: str) -> None:
    """Removes the drafts that killed writers of the same file have left. A living writer holds a lock on its own."""
    for path in glob.glob(f"{glob.escape(stem)}.*.tmp_write"):
        with suppress(OSError), open(path, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.unlink(path)


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None


def _abandon(temporary: str, path: str, owner: int) -> None:
    if os.getpid() == owner:
        log.warning("%s is not written, as its writer was never closed. Call close(), or use `with`.", path)
        with suppress(OSError):
            os.unlink(temporary)
