"""The files that one save consists of, and the steps by which they appear together."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, BinaryIO

import attrs

from returnn_core import UserError
from returnn_core.kit import publish_file, sync_path
from returnn_core_training.checkpoints.file_format import FileFormat
from returnn_core_training.checkpoints.manifest import MANIFEST, Checksum, Manifest
from returnn_core_training.damage import DamagedError

PARTIAL = ".partial"  # The one file of a save within an epoch.
PENDING = ".manifest.pending"  # The manifest, until the files have their names.
TEMPORARY = ".tmp_write"


@attrs.frozen(order=True)
class Checkpoint:
    """One save, whose files need not exist. Checkpoints compare by how far the training had come."""

    epoch: int
    ends_epoch: bool
    step: int  # 0 if it ends the epoch.
    stem: str  # The files' names without their endings.
    file_format: FileFormat = attrs.field(eq=False, order=False, repr=False)

    def __str__(self) -> str:
        return self.stem + self.endings[-1]

    @property
    def endings(self) -> tuple[str, ...]:
        """The model comes last, as job managers take its name to mean that all is there."""
        if self.ends_epoch:
            return self.file_format.optimizer_ending, self.file_format.model_ending
        return (PARTIAL,)

    def has(self, ending: str) -> bool:
        """Whether the file with this ending exists."""
        return os.path.exists(self.stem + ending)

    def has_weights(self) -> bool:
        """Whether the file with the model exists."""
        return self.has(self.endings[-1])

    def is_whole(self) -> bool:
        """Whether all files exist that resuming needs."""
        return all(self.has(ending) for ending in self.endings)

    def files(self) -> list[str]:
        """The paths that exist, the manifest's included."""
        paths = [self.stem + ending for ending in (*self.endings, MANIFEST)]
        return [path for path in paths if os.path.lexists(path)]

    def manifest(self) -> Manifest | None:
        """None for a checkpoint that another program has written."""
        return self.file_format.manifest(self.stem)

    def verify(self) -> None:
        """Raises DamagedError unless the checkpoint is whole and sound."""
        for ending in self.endings:
            self.file_format.verify(self.stem, ending)
        foreign = [self.file_format.is_foreign(self.stem + ending) for ending in self.endings]
        if self.has(MANIFEST) and any(foreign) and not all(foreign):
            raise DamagedError(f"RETURNN has replaced one of the two files of {self}, so they do not belong together.")

    def save(self, contents: Mapping[str, Mapping[str, Any]], step: int, scores: str) -> None:
        """Writes a file for each ending. Once the pending manifest exists, `complete` finishes after any crash."""
        files = {}
        path = str(self)
        try:
            for ending in self.endings:
                path = self.stem + ending
                files[ending] = _write(path + TEMPORARY, contents[ending], self.file_format)
            path = self.stem + MANIFEST
            Manifest(epoch=self.epoch, step=step, files=files, scores=scores).write(self.stem + PENDING)
        except OSError as error:
            written = self._remove_temporaries()
            raise _cannot_save(path, error, written) from None
        except BaseException:
            self._remove_temporaries()
            raise
        self.complete()

    def complete(self) -> None:
        """Gives the written files their names."""
        for ending in self.endings:
            if self.has(ending + TEMPORARY):
                publish_file(self.stem + ending + TEMPORARY, self.stem + ending)
        publish_file(self.stem + PENDING, self.stem + MANIFEST)

    def mark_finished(self, scores: str) -> None:
        """Notes in the manifest that the epoch is evaluated and pruned, with the scores up to then."""
        manifest = self.manifest()
        if manifest is not None:
            self.replace_manifest(attrs.evolve(manifest, scores=scores, scores_from=1, finished=True))

    def replace_manifest(self, manifest: Manifest) -> None:
        """Writes it in place of the present one."""
        try:
            manifest.write(self.stem + MANIFEST)
        except OSError as error:
            raise _cannot_save(self.stem + MANIFEST, error, 0) from None

    def remove(self, *endings: str) -> int:
        """Removes some of the files, by default all. Returns the bytes freed."""
        freed = 0
        for ending in endings or (*self.endings, MANIFEST):
            with suppress(FileNotFoundError):
                size = os.lstat(self.stem + ending).st_size
                os.unlink(self.stem + ending)
                freed += size
        return freed

    def _remove_temporaries(self) -> int:
        return self.remove(*(ending + TEMPORARY for ending in self.endings))


class _ChecksummedFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.flush = file.flush
        self.digest = hashlib.sha256()
        self.error: OSError | None = None

    def write(self, data: Any) -> int:
        self.digest.update(data)
        try:
            return self._file.write(data)
        except OSError as error:
            self.error = error
            raise


def _write(path: str, content: Mapping[str, Any], file_format: FileFormat) -> Checksum:
    with open(path, "wb") as file:
        checksummed = _ChecksummedFile(file)
        try:
            file_format.write(content, checksummed)
        finally:
            if checksummed.error:  # torch would report its own bookkeeping in place of the full disk.
                raise checksummed.error
    sync_path(path)
    return Checksum(os.path.getsize(path), checksummed.digest.hexdigest())


def _cannot_save(path: str, error: OSError, written: int) -> UserError:
    sizes = ""
    with suppress(OSError):
        free = shutil.disk_usage(os.path.dirname(path) or ".").free
        sizes = f" after {written:,} bytes; {free:,} bytes are free"
    return UserError(
        f"Cannot write {path}: {error.strerror or error}{sizes}. The earlier checkpoints are intact. "
        "Make room and run the same command again."
    )
