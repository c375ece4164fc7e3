"""Random access to the recordings of parquet files, which can be read only a whole row group at a time.

Shuffling just the groups would not do, as sorting, joins and lists of tags need any order. So a group is read once:

- If it is not compressed, its recordings lie in the file as they are, and their offsets are noted.
- Otherwise they stay in memory. When room is needed, a group that has been used up is dropped, as in an epoch in corpus
  order. One that has not is moved to a scratch file.
"""

import os
import struct
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import IO

import attrs
import numpy as np
import pyarrow as pa

from returnn_core import UserError
from returnn_core.kit import Array, Indices, log
from returnn_core_datasets_audio import Clip
from returnn_core_datasets_huggingface.damage import reading
from returnn_core_datasets_huggingface.decoded_audio import as_wav, is_decoded_audio
from returnn_core_datasets_huggingface.features import Recording, recording_of
from returnn_core_datasets_huggingface.parquet_files import ParquetFile

MAX_BYTES_IN_MEMORY = 256 << 20  # The group that was read last stays, even if it is larger.

_LENGTH = struct.Struct("<I")  # Parquet's plain encoding puts this before each value.
_SEARCHED_BYTES = 60


@attrs.define
class _Unpacked:
    recordings: list[Recording]
    size: int
    served: int = 0


@attrs.frozen
class _Placed:
    """Where a group's encoded files lie: in the parquet file, or in the scratch file."""

    in_scratch: bool
    offsets: Array
    sizes: Array
    others: dict[int, str | None]  # The rows that have no bytes.


class RowGroups:
    def __init__(self, files: Sequence[ParquetFile], column: str) -> None:
        self._column = column
        self._groups = [(file, number) for file in files for number in range(len(file.group_sizes))]
        self._starts = np.cumsum([0, *(size for file in files for size in file.group_sizes)])
        self._lock = threading.Lock()
        self._placed: dict[int, _Placed] = {}
        self._unpacked: OrderedDict[int, _Unpacked] = OrderedDict()  # The one used last is at the end.
        self._unpacked_size = 0
        self._scratch: IO[bytes] | None = None

    def clips(self, indices: Indices) -> list[Clip | None]:
        groups = self._starts.searchsorted(indices, side="right") - 1
        return list(map(self._clip, groups.tolist(), (indices - self._starts[groups]).tolist()))

    def close(self) -> None:
        with self._lock:
            self._placed.clear()
            self._unpacked.clear()
            self._unpacked_size = 0
            if self._scratch is not None:
                self._scratch.close()
                self._scratch = None

    def _clip(self, group: int, row: int) -> Clip | None:
        if group not in self._placed:
            with self._lock:
                if group not in self._placed and group not in self._unpacked:
                    self._read(group)
                if group in self._unpacked:
                    self._unpacked.move_to_end(group)
                    self._unpacked[group].served += 1
                    return _clip_of(self._unpacked[group].recordings[row])
        placed = self._placed[group]
        if row in placed.others:
            return _clip_of(placed.others[row])
        offset, size = int(placed.offsets[row]), int(placed.sizes[row])
        if placed.in_scratch:
            return Clip(os.pread(self._scratch_file().fileno(), size, offset))
        return Clip(self._groups[group][0].name, offset=offset, size=size)

    def _read(self, group: int) -> None:
        file, number = self._groups[group]
        values = (value for piece in file.recordings(self._column, number) for value in piece)
        recordings: list[Recording]
        if is_decoded_audio(file.types[self._column]):
            recordings = list(map(as_wav, values))
            offsets = None
        else:
            recordings = list(map(recording_of, values))
            offsets = _find_in_file(file, self._column, number, recordings)
        if offsets is not None:
            self._placed[group] = _place(recordings, offsets, in_scratch=False)
            return
        size = sum(map(_size, recordings))
        while self._unpacked and self._unpacked_size + size > MAX_BYTES_IN_MEMORY:
            self._evict()
        self._unpacked[group] = _Unpacked(recordings, size)
        self._unpacked_size += size

    def _evict(self) -> None:
        group, unpacked = next(iter(self._unpacked.items()))
        # A group is read again only after it has served half its rows, so reading stays within twice the useful amount.
        if unpacked.served < len(unpacked.recordings) / 2:
            self._placed[group] = _place(unpacked.recordings, self._spill(unpacked.recordings), in_scratch=True)
        del self._unpacked[group]
        self._unpacked_size -= unpacked.size

    def _spill(self, recordings: list[Recording]) -> list[int]:
        try:
            scratch = self._scratch_file()
            offsets = []
            for recording in recordings:
                offsets.append(scratch.tell())
                if isinstance(recording, bytes):
                    scratch.write(recording)
            scratch.flush()
        except OSError as error:
            raise UserError(
                f"Cannot keep the unpacked audio of compressed parquet files in {tempfile.gettempdir()}: "
                f"{error.strerror}. Set TMPDIR to a disk with room for it, or read a few files at a time with "
                "DistributeFilesDataset."
            ) from None
        return offsets

    def _scratch_file(self) -> IO[bytes]:
        if self._scratch is None:
            log.info("Keeping the unpacked audio of compressed parquet files in %s.", tempfile.gettempdir())
            self._scratch = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it.
        return self._scratch


def _clip_of(recording: Recording) -> Clip | None:
    return None if recording is None else Clip(recording)


def _size(recording: Recording) -> int:
    return len(recording) if isinstance(recording, bytes) else 0


def _place(recordings: list[Recording], offsets: list[int], in_scratch: bool) -> _Placed:
    others = {row: recording for row, recording in enumerate(recordings) if not isinstance(recording, bytes)}
    return _Placed(in_scratch, np.array(offsets), np.array([_size(recording) for recording in recordings]), others)


def _find_in_file(file: ParquetFile, column: str, group: int, recordings: list[Recording]) -> list[int] | None:
    """The offset at which the file holds each recording as it is, or None if it does not.

    Looking for the values that pyarrow has read spares us a parser for pages, and cannot give a wrong answer.
    """
    if not any(map(_size, recordings)):
        return [0] * len(recordings)
    leaf = column
    if pa.types.is_struct(file.types[column]):
        leaf = f"{column}.bytes"
    extent = file.uncompressed_range(leaf, group)
    if extent is None:
        return None
    start, size = extent
    with reading(f"{file.name}, row group {group}", file.stamp), open(file.name, "rb") as stream:
        pages = os.pread(stream.fileno(), min(size, os.path.getsize(file.name)), start)
    offsets = []
    position = 0
    for recording in recordings:
        if isinstance(recording, bytes):
            found = pages.find(_LENGTH.pack(len(recording)) + recording[:_SEARCHED_BYTES], position)
            position = found + _LENGTH.size
            if found < 0 or not pages.startswith(recording, position):
                return None
        offsets.append(start + position)
        position += _size(recording)
    return offsets
