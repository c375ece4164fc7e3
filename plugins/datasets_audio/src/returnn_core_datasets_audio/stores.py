"""Where the files of an archive lie: in a zip or in a folder. Both allow reads from several threads at once."""

import lzma
import os
import struct
import unicodedata
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import FileStamp, error_context
from returnn_core_datasets_audio.decoding import MAX_AUDIO_BYTES
from returnn_core_datasets_audio.zip_directory import Member, ZipDirectory

BLOCK_BYTES = 1 << 20

_LOCAL_HEADER = struct.Struct("<4s2xH18xHH")
_USUAL_EXTRA_BYTES = 128  # Reading this much more saves a second system call for nearly every member.
_ENCRYPTED = 1
_REMEDY = "Restore the archive or create it again."


class FolderStore:
    def __init__(self, path: str) -> None:
        self._root = os.path.abspath(path)

    def path_of(self, name: str) -> str:
        """The file under the first of its spellings that exists."""
        paths = [os.path.join(self._root, form) for form in _unicode_forms(name)]
        return next(filter(os.path.exists, paths), paths[0])

    def close(self) -> None:
        """A folder holds nothing open."""


class ZipStore:
    """Reads by position, so threads and forked processes share no state."""

    def __init__(self, path: str, keep_open: bool = True) -> None:
        self.stamp = FileStamp(path)
        self._path = self.stamp.path
        self._held = os.open(path, os.O_RDONLY)
        self._release = weakref.finalize(self, os.close, self._held)
        try:
            with error_context(path):
                self._directory = ZipDirectory(self._held)
        except (zipfile.BadZipFile, OSError) as error:
            raise UserError(f"{path} is not a readable zip file: {error}. {_REMEDY}") from None
        if not keep_open:
            self.close()

    def outer_text_files(self) -> list[str]:
        return [_decode_name(name) for name in self._directory.outer_names]

    def __contains__(self, name: str) -> bool:
        return any(member for spelling in _spellings(name) for member in self._directory.candidates(spelling))

    def blocks(self, name: str, max_bytes: int = MAX_AUDIO_BYTES) -> Iterator[bytes]:
        """The content of a member. Damage raises BadSequenceError, at the latest after the last block."""
        with self._descriptor() as descriptor:
            member, start, first = self._find(descriptor, name)
            if member.size > max_bytes:
                raise BadSequenceError(f"it holds more than the limit of {max_bytes:,} bytes. Split it.")
            blocks = _packed_blocks(descriptor, start, member.packed_size, first)
            if member.method == zipfile.ZIP_DEFLATED:
                blocks = _inflate(blocks)
            elif member.method != zipfile.ZIP_STORED:
                blocks = self._blocks_from_library(member)
            yield from _verified(blocks, member)

    def close(self) -> None:
        self._release()
        library = vars(self).pop("_library", None)
        if library:
            archive, _ = library
            archive.close()

    @contextmanager
    def _descriptor(self) -> Iterator[int]:
        try:
            if self._release.alive:
                yield self._held
            else:
                with open(self._path, "rb", buffering=0) as file:
                    yield file.fileno()
        except OSError as error:  # Not one sequence's fault, so it must not be skipped.
            raise UserError(f"cannot read the archive: {error}. Check that it is still in place.") from None

    def _find(self, descriptor: int, name: str) -> tuple[Member, int, bytes]:
        """The member, where its packed content starts, and the first piece of that."""
        listed = False
        for spelling in _spellings(name):
            for member in self._directory.candidates(spelling):
                listed, offset = True, member.offset + self._directory.prefix_bytes
                if offset + _LOCAL_HEADER.size + member.packed_size > self._directory.start:
                    continue
                wanted = _LOCAL_HEADER.size + len(spelling) + _USUAL_EXTRA_BYTES + min(member.packed_size, BLOCK_BYTES)
                head = os.pread(descriptor, wanted, offset).ljust(_LOCAL_HEADER.size)
                signature, flags, name_bytes, extra_bytes = _LOCAL_HEADER.unpack_from(head)
                name_end = _LOCAL_HEADER.size + name_bytes
                if signature == b"PK\3\4" and head[_LOCAL_HEADER.size : name_end] == spelling:
                    if flags & _ENCRYPTED:
                        raise BadSequenceError("it is encrypted. Pack the archive without a password.")
                    start = name_end + extra_bytes
                    return member, offset + start, head[start : start + member.packed_size]
        if listed:
            raise BadSequenceError(f"its header is damaged, or the archive has changed since it was opened. {_REMEDY}")
        raise BadSequenceError(
            "the archive has no such member. Add it, or check content_name and zip_audio_files_have_name_as_prefix."
        )

    def _blocks_from_library(self, member: Member) -> Iterator[bytes]:
        """For the rare compression methods."""
        try:
            archive, by_offset = self._library
            with archive.open(by_offset[member.offset + self._directory.prefix_bytes]) as file:
                while block := file.read(BLOCK_BYTES):
                    yield block
        except (zipfile.BadZipFile, lzma.LZMAError, EOFError, KeyError, OSError, RuntimeError, ValueError) as error:
            raise BadSequenceError(f"it cannot be unpacked: {error}. {_REMEDY}") from None

    @cached_property
    def _library(self) -> tuple[zipfile.ZipFile, dict[int, zipfile.ZipInfo]]:
        """With the members by their position, since zipfile may decode a name in another way than we do."""
        archive = zipfile.ZipFile(self._path)
        return archive, {member.header_offset: member for member in archive.infolist()}


def _unicode_forms(name: str) -> list[str]:
    """macOS stores "ü" as a "u" and a combining mark, while an index mostly has the single character."""
    if name.isascii():
        return [name]
    return list(dict.fromkeys([name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]))


def _spellings(name: str) -> Iterator[bytes]:
    """Many packers write UTF-8 without saying so, and old ones write the format's original code page."""
    forms = _unicode_forms(name)
    for form in forms:
        yield form.encode()
    for form in forms:
        if not form.isascii():
            with suppress(UnicodeEncodeError):
                yield form.encode("cp437")


def _decode_name(name: bytes) -> str:
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("cp437")


def _packed_blocks(descriptor: int, start: int, size: int, first: bytes) -> Iterator[bytes]:
    yield first
    done = len(first)
    while done < size and (block := os.pread(descriptor, min(size - done, BLOCK_BYTES), start + done)):
        done += len(block)
        yield block


def _inflate(packed: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        for block in packed:
            while block and not inflater.eof:
                yield inflater.decompress(block, BLOCK_BYTES)
                block = inflater.unconsumed_tail
        yield inflater.flush()
    except zlib.error as error:
        raise BadSequenceError(f"it cannot be unpacked: {error}. {_REMEDY}") from None


def _verified(blocks: Iterator[bytes], member: Member) -> Iterator[bytes]:
    size = crc = 0
    for block in blocks:
        size, crc = size + len(block), zlib.crc32(block, crc)
        if size > member.size:
            break
        yield block
    if (size, crc) != (member.size, member.crc):
        raise BadSequenceError(f"it fails its CRC check, so it is damaged. {_REMEDY}")
