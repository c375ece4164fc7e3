"""Random access to the members of a tar."""

import gzip
import os
import tempfile
import threading
import zlib
from collections.abc import Callable
from typing import IO

import numpy as np

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import FileStamp, PackedStrings, require_file
from returnn_core_datasets_audio import Clip
from returnn_core_datasets_corpora.tar_headers import list_members

TAR_ENDINGS = (".tar", ".tar.gz", ".tgz")
MAX_UNPACKED_BYTES = 64 << 30
MAX_MEMBER_BYTES = 2_000_000_000

_BLOCK_BYTES = 1 << 20


class Tar:
    """It is scanned once, when `names` is first called. Members go by their number in that list.

    gzip has no random access, so a gzipped tar is unpacked into a temporary file, which has no name to leave behind.
    """

    def __init__(self, path: str, watch: Callable[[str], FileStamp]) -> None:
        self.path = require_file(path)
        self._absolute_path = os.path.abspath(path)
        self._stamp = watch(self._absolute_path)
        self._lock = threading.Lock()
        self._names: PackedStrings | None = None
        self._unpacked: IO[bytes] | None = None

    def names(self) -> PackedStrings:
        with self._lock:
            if self._names is None:
                self._names = self._scan()
            return self._names

    def read(self, number: int) -> bytes:
        offset, size = self._places[number].tolist()
        if size > MAX_MEMBER_BYTES:
            name = self.names()[number]
            raise BadSequenceError(f"{name} is larger than the limit of {MAX_MEMBER_BYTES:,} bytes. Split it.")
        try:
            if self._is_gzipped():
                with self._lock:
                    return os.pread(self._unpack().fileno(), size, offset)  # Forked processes share the position.
            with open(self._absolute_path, "rb") as file:
                file.seek(offset)
                return file.read(size)
        except OSError as error:
            raise UserError(f"Cannot read {self.path}: {error.strerror}. Restore the file.") from None
        finally:
            self._stamp.check()

    def clip(self, number: int) -> Clip:
        if self._is_gzipped():
            return Clip(self.read(number))
        offset, size = self._places[number].tolist()
        return Clip(self._absolute_path, offset=offset, size=size)

    def close(self) -> None:
        with self._lock:
            if self._unpacked:
                self._unpacked.close()
            self._unpacked = None

    def _is_gzipped(self) -> bool:
        return self.path.endswith((".gz", ".tgz"))

    def _scan(self) -> PackedStrings:
        self._stamp.check()
        if self._is_gzipped():
            members = list(list_members(self._unpack().fileno(), self.path))
        else:
            with open(self._absolute_path, "rb") as file:
                members = list(list_members(file.fileno(), self.path))
        self._stamp.check()
        self._places = np.array([(member.offset, member.size) for member in members], np.int64)
        try:
            return PackedStrings.of(member.name for member in members)
        except ValueError:
            raise UserError(f"{self.path} has a member whose name is not UTF-8. Rename that file.") from None

    def _unpack(self) -> IO[bytes]:
        if self._unpacked:
            return self._unpacked
        try:
            unpacked = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
            with gzip.open(self._absolute_path) as file:
                while block := file.read(_BLOCK_BYTES):
                    unpacked.write(block)
                    if unpacked.tell() > MAX_UNPACKED_BYTES:
                        raise UserError(f"{self.path} holds over {MAX_UNPACKED_BYTES:,} bytes. Unpack it with gunzip.")
            unpacked.flush()
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(f"Cannot read {self.path}: {error}. Restore the file or create it again.") from None
        except OSError as error:
            raise UserError(
                f"Cannot unpack {self.path} into {tempfile.gettempdir()}: {error.strerror}. "
                "Unpack the shards with gunzip, or open fewer at a time with DistributeFilesDataset."
            ) from None
        self._unpacked = unpacked
        return unpacked
