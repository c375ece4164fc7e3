"""Random access to the members of a tar."""

import bz2
import gzip
import io
import lzma
import os
import tempfile
import threading
import zlib
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import FileStamp, PackedStrings, require_file
from returnn_core_datasets_audio import Clip
from returnn_core_datasets_corpora.tar_headers import list_members

TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_UNPACKED_BYTES = 64 << 30
MAX_MEMBER_BYTES = 2_000_000_000

_BLOCK_BYTES = 1 << 20
# By the first bytes, since webdataset's writer compresses on request whatever the name is.
_UNPACKERS: dict[bytes, Callable[[str], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


class Tar:
    """It is scanned once, when `names` is first called. Members go by their number in that list.

    A compressed tar has no random access, so it is unpacked into a temporary file, which has no name to leave behind.
    """

    def __init__(self, path: str, watch: Callable[[str], FileStamp]) -> None:
        self.path = require_file(path)
        self._absolute_path = os.path.abspath(path)
        self._stamp = watch(self._absolute_path)
        self._lock = threading.Lock()
        self._names: PackedStrings | None = None
        self._unpacker: Callable[[str], Any] | None = None
        self._unpacked: IO[bytes] | None = None

    def names(self) -> PackedStrings:
        with self._lock:
            if self._names is None:
                self._names = self._scan()
            return self._names

    def read(self, number: int) -> bytes:
        """A member whose name ends in .gz is unpacked."""
        name = self.names()[number]
        if name.endswith(".gz"):
            return _gunzip(self._read_stored(number), name)
        return self._read_stored(number)

    def _read_stored(self, number: int) -> bytes:
        offset, size = self._places[number].tolist()
        if size > MAX_MEMBER_BYTES:
            name = self.names()[number]
            raise BadSequenceError(f"{name} is larger than the limit of {MAX_MEMBER_BYTES:,} bytes. Split it.")
        try:
            if self._unpacker:
                with self._lock:
                    unpacked = self._unpack(self._unpacker)
                    return os.pread(unpacked.fileno(), size, offset)  # Forked processes share the position.
            with open(self._absolute_path, "rb") as file:
                file.seek(offset)
                return file.read(size)
        except OSError as error:
            raise UserError(f"Cannot read {self.path}: {error.strerror}. Restore the file.") from None
        finally:
            self._stamp.check()

    def clip(self, number: int) -> Clip:
        if self.names()[number].endswith(".gz") or self._unpacker:
            return Clip(self.read(number))
        offset, size = self._places[number].tolist()
        return Clip(self._absolute_path, offset=offset, size=size)

    def close(self) -> None:
        with self._lock:
            if self._unpacked:
                self._unpacked.close()
            self._unpacked = None

    def _scan(self) -> PackedStrings:
        self._stamp.check()
        self._unpacker = _find_unpacker(self._absolute_path)
        if self._unpacker:
            members = list(list_members(self._unpack(self._unpacker).fileno(), self.path))
        else:
            with open(self._absolute_path, "rb") as file:
                members = list(list_members(file.fileno(), self.path))
        self._stamp.check()
        self._places = np.array([(member.offset, member.size) for member in members], np.int64)
        try:
            return PackedStrings.of(member.name for member in members)
        except ValueError:
            raise UserError(f"{self.path} has a member whose name is not UTF-8. Rename that file.") from None

    def _unpack(self, unpacker: Callable[[str], Any]) -> IO[bytes]:
        if self._unpacked:
            return self._unpacked
        try:
            unpacked = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
            with unpacker(self._absolute_path) as file:
                while block := self._next_block(file):
                    unpacked.write(block)
                    if unpacked.tell() > MAX_UNPACKED_BYTES:
                        raise UserError(f"{self.path} holds over {MAX_UNPACKED_BYTES:,} bytes. Unpack it first.")
            unpacked.flush()
        except OSError as error:
            raise UserError(
                f"Cannot unpack {self.path} into {tempfile.gettempdir()}: {error.strerror}. "
                "Unpack the shards first, or open fewer at a time with DistributeFilesDataset."
            ) from None
        self._unpacked = unpacked
        return unpacked

    def _next_block(self, file: IO[bytes]) -> bytes:
        try:
            return file.read(_BLOCK_BYTES)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise UserError(f"Cannot read {self.path}: {error}. Restore the file or create it again.") from None


def _find_unpacker(path: str) -> Callable[[str], Any] | None:
    with open(path, "rb") as file:
        head = file.read(512)
    if head.startswith(b"ustar", 257):  # A plain tar starts with a member's name, which may be anything.
        return None
    return next((unpacker for magic, unpacker in _UNPACKERS.items() if head.startswith(magic)), None)


def _gunzip(content: bytes, name: str) -> bytes:
    unpacked = bytearray()
    try:
        with gzip.open(io.BytesIO(content)) as file:
            while len(unpacked) <= MAX_MEMBER_BYTES and (block := file.read(_BLOCK_BYTES)):
                unpacked += block
    except (OSError, EOFError, zlib.error) as error:
        raise BadSequenceError(f"cannot unpack {name}: {error}. Restore the file or create it again.") from None
    if len(unpacked) > MAX_MEMBER_BYTES:
        raise BadSequenceError(f"{name} holds more than the limit of {MAX_MEMBER_BYTES:,} bytes. Split it.")
    return bytes(unpacked)
