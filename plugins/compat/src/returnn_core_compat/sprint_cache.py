"""`returnn.sprint.cache`: RETURNN's classes for RASR's caches, over the reader and writer of the RASR plugin."""

import os
from abc import ABC, abstractmethod
from collections.abc import KeysView
from functools import cached_property
from typing import Any

import attrs
from numpy.typing import ArrayLike

from returnn_core import UserError
from returnn_core.kit import FilePath, suggest
from returnn_core_datasets_rasr import (
    Archive,
    ArchiveWriter,
    Entry,
    decode_alignment,
    decode_features,
    is_bundle,
    read_allophones,
    read_bundle,
    split_emissions,
)

_TYPES = ("feat", "align", "align_raw", "str")


@attrs.frozen
class FileInfo:
    """A row of an archive's table."""

    name: str
    pos: int
    size: int
    compressed: int  # The packed size, or 0.
    index: int


class _Entries(ABC):
    """What archives and bundles share."""

    def __init__(self, encoding: str) -> None:
        self.encoding = encoding
        self.allophones: list[str] = []

    @abstractmethod
    def file_list(self) -> KeysView[str]:
        """The names of the entries in table order, with those that end in `.attribs`."""

    def has_entry(self, filename: str) -> bool:
        return filename in self.file_list()

    def set_allophones(self, filename: FilePath) -> None:
        """Read the allophones that an alignment's indices stand for. Reading itself does not need them."""
        self.allophones = read_allophones(filename)

    def get_allophones_list(self) -> list[str]:
        return self.allophones

    def setAllophones(self, filename: FilePath) -> None:
        """The name that i6_core's reader and older code use."""
        self.set_allophones(filename)


class FileArchive(_Entries):
    """One archive. With `must_exists=False`, a missing one is written: add features, then call `finalize`."""

    def __init__(self, filename: FilePath, must_exists: bool = True, encoding: str = "utf-8") -> None:
        super().__init__(encoding)
        self.filename = os.fspath(filename)
        self.ft: dict[str, FileInfo] = {}
        self._writer: ArchiveWriter | None = None
        if must_exists or os.path.exists(filename):
            self._open(filename)
        else:
            self._writer = ArchiveWriter(filename, encoding)

    def file_list(self) -> KeysView[str]:
        return self.ft.keys()

    @cached_property
    def short_names(self) -> dict[str, str]:
        """The names by their last part, provided that these all differ."""
        short = {name.rpartition("/")[2]: name for name in self.file_list()}
        return short if len(short) == len(self.file_list()) else {}

    def read(self, filename: str, typ: str) -> Any:
        """The entry with this name, or with this last part of a name. KeyError if there is none.

        - "feat": a list of (start, end) arrays, and a list of frames.
        - "align": a list of (time, allophone index, state, weight).
        - "align_raw": a list of (time, emission, None, weight).
        - "str": the content as text.
        """
        if typ not in _TYPES:
            raise UserError(f"There is no type {typ!r} of entries. {suggest(typ, _TYPES)}")
        if self._writer is not None:
            raise UserError(f"{self.filename} is being written. Call finalize() before reading it.")
        info = self.ft[filename if filename in self.ft else self.short_names[filename]]
        entry = Entry(info.name, info.pos, info.size, info.compressed)
        if typ == "str":
            return self._archive.read(entry, self._text)
        if typ == "feat":
            features = self._archive.read(entry, decode_features)
            return list(features.times), list(features.frames)
        times, emissions, weights, _ = self._archive.read(entry, decode_alignment)
        if typ == "align_raw":
            columns = [emissions.tolist(), [None] * len(times)]
        else:
            columns = [part.tolist() for part in split_emissions(emissions)]
        return list(zip(times.tolist(), *columns, weights.tolist(), strict=True))

    def add_feature_cache(self, filename: str, features: ArrayLike, times: ArrayLike) -> None:
        """Add a segment's frames (T, D) with their start and end times (T, 2)."""
        if self._writer is None:
            raise UserError(f"{self.filename} is a finished archive. Write a new one, and bundle the two.")
        for entry in self._writer.add_features(filename, features, times):
            self.ft[entry.name] = FileInfo(*entry, index=len(self.ft))

    addFeatureCache = add_feature_cache

    def finalize(self) -> None:
        """Write the table. Only then does the file appear under its name."""
        if self._writer is not None:
            self._writer.close()
            self._open(self._writer.path)
            self._writer = None

    def _open(self, path: FilePath) -> None:
        self._archive = Archive(path, self.encoding)
        entries = self._archive.entries().values()
        self.ft = {entry.name: FileInfo(*entry, index=index) for index, entry in enumerate(entries)}

    def _text(self, content: bytes) -> str:
        try:
            return content.decode(self.encoding)
        except UnicodeDecodeError as error:
            raise UserError(
                f"Byte {error.start} of its content is not {self.encoding} text. Give another type or encoding."
            ) from None


class FileArchiveBundle(_Entries):
    """Several archives. `archives` has them by path, and `files` by the names of their entries."""

    def __init__(self, filename: FilePath | None = None, encoding: str = "utf-8") -> None:
        super().__init__(encoding)
        self.archives: dict[str, FileArchive] = {}
        self.files: dict[str, FileArchive] = {}
        if filename is not None:
            self.add_bundle(filename)

    def add_archive(self, filename: FilePath) -> None:
        """Add the entries of an archive. They replace earlier ones of the same name."""
        archive = FileArchive(filename, encoding=self.encoding)
        archive.allophones = self.allophones
        self.archives[archive.filename] = archive
        self.files.update(dict.fromkeys(archive.file_list(), archive))

    def add_bundle(self, filename: FilePath) -> None:
        for archive in read_bundle(filename):
            self.add_archive(archive)

    def add_bundle_or_archive(self, filename: FilePath) -> None:
        if is_bundle(filename):
            self.add_bundle(filename)
        else:
            self.add_archive(filename)

    def file_list(self) -> KeysView[str]:
        return self.files.keys()

    def read(self, filename: str, typ: str) -> Any:
        """As `FileArchive.read`."""
        if filename in self.files:
            return self.files[filename].read(filename, typ)
        for archive in reversed(self.archives.values()):
            if filename in archive.short_names:
                return archive.read(filename, typ)
        raise KeyError(filename)

    def set_allophones(self, filename: FilePath) -> None:
        super().set_allophones(filename)
        for archive in self.archives.values():
            archive.allophones = self.allophones


def open_file_archive(
    archive_filename: FilePath, must_exists: bool = True, encoding: str = "utf-8"
) -> FileArchive | FileArchiveBundle:
    """A bundle if the name ends in `.bundle`, else an archive."""
    if is_bundle(archive_filename):
        return FileArchiveBundle(archive_filename, encoding)
    return FileArchive(archive_filename, must_exists, encoding)
