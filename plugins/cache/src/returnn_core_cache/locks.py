"""Kernel locks on single bytes of one file.

These are Linux's open-file-description locks. Like `flock`, they belong to one `open` and end with the process. Unlike
it, one descriptor holds thousands of them, so the limit on open files does not limit the files in use.
"""

import errno
import fcntl
import os
import struct
import sys
import threading
from collections import Counter
from typing import Self

_FLOCK = struct.Struct("hhqqi4x")  # Type, whence, start, length, pid.
# Linux's numbers. `fcntl` lacks their names where Python was built with old headers, as by conda-forge.
_F_OFD_GETLK = 36
_F_OFD_SETLK = 37

_guard = threading.RLock()
_open_files: set["LockFile"] = set()


class LockFile:
    """One holder. Its locks conflict with those of every other one, in this process too."""

    def __init__(self, path: str) -> None:
        if sys.platform != "linux":
            raise OSError(errno.ENOLCK, "This system has no open-file-description locks")
        self._path = path
        with _guard:
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            _open_files.add(self)

    def try_lock(self, byte: int, *, shared: bool = False) -> bool:
        try:
            self._request(_F_OFD_SETLK, fcntl.F_RDLCK if shared else fcntl.F_WRLCK, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def unlock(self, byte: int) -> None:
        self._request(_F_OFD_SETLK, fcntl.F_UNLCK, byte)

    def is_held_elsewhere(self, byte: int) -> bool:
        return self._request(_F_OFD_GETLK, fcntl.F_WRLCK, byte) != fcntl.F_UNLCK

    def is_current(self) -> bool:
        """False if the file was deleted, so that others lock another one, or if a fork has closed it."""
        try:
            return self in _open_files and os.path.samestat(os.fstat(self._descriptor), os.lstat(self._path))
        except FileNotFoundError:
            return False

    def close(self) -> None:
        with _guard:
            if self in _open_files:
                _open_files.remove(self)
                os.close(self._descriptor)
                self._descriptor = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(self, command: int, kind: int, byte: int) -> int:
        try:
            answer = fcntl.fcntl(self._descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, byte, 1, 0))
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise OSError(errno.ENOLCK, "This kernel has no open-file-description locks") from None
            raise
        return int(_FLOCK.unpack(answer)[0])


class Pins:
    """Counted shared locks. The lock file is open only while there are some."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._counts: Counter[int] = Counter()
        self._file: LockFile | None = None

    def try_add(self, byte: int) -> bool:
        with _guard:
            if self._file is None or not self._file.is_current():
                self._close()
                self._file = LockFile(self._path)
                for pinned in self._counts:
                    self._file.try_lock(pinned, shared=True)
            try:
                locked = self._file.try_lock(byte, shared=True)
                if locked:
                    self._counts[byte] += 1
                return locked
            finally:
                if not self._counts:
                    self._close()

    def remove(self, byte: int) -> None:
        with _guard:
            self._counts[byte] -= 1
            if self._counts[byte] > 0:
                return
            del self._counts[byte]
            if self._file is not None and self._file in _open_files:
                self._file.unlock(byte)
            if not self._counts:
                self._close()

    def _close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None


def _close_inherited() -> None:
    """A forked child would otherwise keep its parent's locks alive."""
    for file in list(_open_files):
        file.close()
    _guard.release()


os.register_at_fork(before=_guard.acquire, after_in_parent=_guard.release, after_in_child=_close_inherited)
