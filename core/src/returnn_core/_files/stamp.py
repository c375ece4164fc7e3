"""Noticing that a file has changed since its index was read."""

import os
import zlib

from returnn_core._errors import UserError
from returnn_core._files.text import FilePath, require_file
from returnn_core._logs import log

_BLOCKS = 8
_BLOCK_BYTES = 32 << 10


class FileStamp:
    """Which file a path named, with its size, its time of modification and a sample of its bytes. It can be pickled.

    Make one before reading a file's index, and call `check` after each read that relies on that index.
    """

    def __init__(self, path: FilePath) -> None:
        self.path = os.path.abspath(require_file(path))
        status = os.stat(self.path)
        # Not the device, which an automounter changes, nor the ctime, which chmod and hard links change.
        self._identity = status.st_ino, status.st_size
        self._time = status.st_mtime_ns
        self._sample = self._read_sample(status.st_size)
        self._has_warned = False

    def check(self) -> None:
        """Raise a UserError if the file has been written to or replaced. It may be touched, as against purging."""
        try:
            status = os.stat(self.path)
        except FileNotFoundError:  # An open descriptor still reads the old content, and opening anew fails by itself.
            return
        is_same_file = (status.st_ino, status.st_size) == self._identity
        if is_same_file and status.st_mtime_ns == self._time:
            return
        if not is_same_file or self._read_sample(status.st_size) != self._sample:
            raise UserError(
                f"{self.path} has changed since it was opened, so its index no longer fits its content. "
                "Start again to read it as it is now, and give new data a new file name."
            )
        self._time = status.st_mtime_ns
        if status.st_size > _BLOCKS * _BLOCK_BYTES and not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s has a new time of modification. Its size and a sample of its bytes are the same, so it is taken "
                "to be only touched. If it was edited, start again.",
                self.path,
            )

    def _read_sample(self, size: int) -> int:
        """A checksum of blocks that are spread from the first byte to the last. They cover all of a small file."""
        with open(self.path, "rb", buffering=0) as file:
            if size <= _BLOCKS * _BLOCK_BYTES:
                return zlib.crc32(file.read(size))
            starts = [(size - _BLOCK_BYTES) * number // (_BLOCKS - 1) for number in range(_BLOCKS)]
            return zlib.crc32(b"".join(os.pread(file.fileno(), _BLOCK_BYTES, start) for start in starts))
