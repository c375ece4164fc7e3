"""An HDF file that is written under a temporary name, and gets its own only when it is complete."""

import os
import secrets
import shutil
import weakref
from collections.abc import Iterator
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
        self.temporary = os.path.join(directory, f".{name[:40]}.{secrets.token_hex(4)}.tmp_write")
        self._abandon = weakref.finalize(self, _abandon, self.temporary, self.path, os.getpid())
        self._root: h5py.File | None = None
        with self.writing():
            if from_copy:
                shutil.copy(self.path, self.temporary)
            # Without a chunk cache, a full disk shows in the write that meets it, not when h5py frees an object.
            self._root = h5py.File(self.temporary, "r+" if from_copy else "w-", locking=False, rdcc_nbytes=0)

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
                return
        self._abandon.detach()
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
