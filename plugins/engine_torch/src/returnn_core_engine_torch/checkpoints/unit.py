"""The files that one save consists of, and the steps by which they appear together."""

import errno
import hashlib
import os
import shutil
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

import attrs

from returnn_core import UserError
from returnn_core.kit import publish_file, sync_path
from returnn_core_engine_torch.checkpoints.manifest import DamagedError, Manifest

MODEL, OPTIMIZER, PARTIAL = ".pt", ".opt.pt", ".partial"
MANIFEST, PENDING, TEMPORARY = ".manifest.json", ".manifest.pending", ".tmp_write"
WRITER = "returnn-core"  # With this begins the entry `returnn_version` in our files.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)


@attrs.frozen(order=True)
class Unit:
    """Units compare by how far the training had come."""

    epoch: int
    ends_epoch: bool
    step: int  # 0 if it ends the epoch.
    stem: str

    def __str__(self) -> str:
        return self.stem + self.parts[-1]

    @property
    def parts(self) -> tuple[str, ...]:
        """The model comes last, as job managers take its name to mean that all is there."""
        return (OPTIMIZER, MODEL) if self.ends_epoch else (PARTIAL,)

    def has(self, ending: str) -> bool:
        return os.path.exists(self.stem + ending)

    def is_whole(self) -> bool:
        return all(map(self.has, self.parts))

    def files(self) -> list[str]:
        return [self.stem + ending for ending in (*self.parts, MANIFEST) if os.path.lexists(self.stem + ending)]

    def manifest(self) -> Manifest | None:
        return read_manifest(self.stem)

    def verify(self) -> Manifest | None:
        """Raises DamagedError unless the unit is whole and sound."""
        for ending in self.parts:
            verify_file(self.stem, ending)
        if self.has(MANIFEST) and len({_is_returnns(self.stem + ending) for ending in self.parts}) > 1:
            raise DamagedError(f"RETURNN has replaced one of the two files of {self}, so they do not belong together.")
        return self.manifest()

    def save(self, writers: Mapping[str, Callable[[Any], None]], step: int, scores: str) -> None:
        """Once the pending manifest exists, all is on the disk, and `complete` finishes the save after any crash."""
        files, path = {}, str(self)
        try:
            for ending in self.parts:
                path = self.stem + ending
                files[ending] = _write(path + TEMPORARY, writers[ending])
            path = self.stem + MANIFEST
            Manifest(epoch=self.epoch, step=step, files=files, scores=scores).write(self.stem + PENDING)
        except OSError as error:
            raise _cannot_save(path, error, self._remove_temporaries()) from None
        except BaseException:
            self._remove_temporaries()
            raise
        self.complete()

    def complete(self) -> None:
        for ending in self.parts:
            if self.has(ending + TEMPORARY):
                publish_file(self.stem + ending + TEMPORARY, self.stem + ending)
        publish_file(self.stem + PENDING, self.stem + MANIFEST)

    def mark_finished(self, scores: str) -> None:
        if (manifest := self.manifest()) is not None:
            try:
                attrs.evolve(manifest, scores=scores, finished=True).write(self.stem + MANIFEST)
            except OSError as error:
                raise _cannot_save(self.stem + MANIFEST, error, 0) from None

    def remove(self, *endings: str) -> int:
        """Removes some of the files, by default all. Returns the bytes freed."""
        freed = 0
        for ending in endings or (*self.parts, MANIFEST):
            with suppress(FileNotFoundError):
                size = os.lstat(self.stem + ending).st_size
                os.unlink(self.stem + ending)
                freed += size
        return freed

    def _remove_temporaries(self) -> int:
        return self.remove(*(ending + TEMPORARY for ending in self.parts))


def read_manifest(stem: str) -> Manifest | None:
    """None also if RETURNN has since saved the same epoch: it leaves our manifest lying there."""
    with suppress(FileNotFoundError):
        if os.path.exists(stem + MANIFEST) and not _is_returnns(stem + MODEL):
            return Manifest.read(stem + MANIFEST)
    return None


def _is_returnns(path: str) -> bool:
    """Whether the file's pickle is intact and names a version of RETURNN as its writer."""
    with suppress(OSError, StopIteration, *_ZIP_ERRORS), zipfile.ZipFile(path) as archive:
        pickled = archive.read(next(name for name in archive.namelist() if name.endswith("/data.pkl")))
        return b"returnn_version" in pickled and WRITER.encode() not in pickled
    return False


def verify_file(stem: str, ending: str) -> None:
    """Against its manifest. A file without one, such as RETURNN's, is checked against the CRCs inside it."""
    path = stem + ending
    try:
        manifest = read_manifest(stem)
        if manifest is not None and ending in manifest.files and not _is_returnns(path):
            manifest.verify(path, ending)
        else:
            _verify_crcs(path)
    except OSError as error:  # This may pass, so it is no reason to set the file aside.
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror}. Make it readable.") from None


def _verify_crcs(path: str) -> None:
    if not os.path.exists(path):
        raise DamagedError(f"{path} is missing.")
    with open(path, "rb") as file:
        if file.read(1) == b"\x80":  # A pickle, as torch wrote before 1.6. It has no checksums.
            return
        try:
            with zipfile.ZipFile(file) as archive:
                # torch can be told to leave the CRCs at 0.
                sound = not any(member.CRC for member in archive.infolist()) or archive.testzip() is None
        except _ZIP_ERRORS:
            sound = False
        except OSError as error:
            if error.errno != errno.EINVAL:  # That comes from an offset outside the file.
                raise
            sound = False
    if not sound:
        raise DamagedError(f"{path} is cut short, altered or no torch file.")


class _ChecksummedFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.digest, self.flush = file, hashlib.sha256(), file.flush
        self.error: OSError | None = None

    def write(self, data: Any) -> int:
        self.digest.update(data)
        try:
            return self._file.write(data)
        except OSError as error:
            self.error = error
            raise


def _write(path: str, writer: Callable[[Any], None]) -> dict[str, Any]:
    with open(path, "wb") as file:
        checksummed = _ChecksummedFile(file)
        try:
            writer(checksummed)
        finally:
            if checksummed.error:  # torch would report its own bookkeeping in place of the full disk.
                raise checksummed.error
    sync_path(path)
    return {"size": os.path.getsize(path), "sha256": checksummed.digest.hexdigest()}


def _cannot_save(path: str, error: OSError, written: int) -> UserError:
    sizes = ""
    with suppress(OSError):
        sizes = f" after {written:,} bytes; {shutil.disk_usage(os.path.dirname(path) or '.').free:,} bytes are free"
    return UserError(
        f"Cannot write {path}: {error.strerror or error}{sizes}. The earlier checkpoints are intact. "
        "Make room and run the same command again."
    )
