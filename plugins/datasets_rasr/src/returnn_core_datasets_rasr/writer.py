"""Writing feature caches."""

import os
from typing import Self
from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike

from returnn_core import UserError
from returnn_core.kit import Array, FilePath, publish_file
from returnn_core_datasets_rasr.archive import MAX_ENTRY_BYTES
from returnn_core_datasets_rasr.blocks import FEATURES
from returnn_core_datasets_rasr.container import (
    END_MARK,
    ENTRY_HEAD,
    MAGIC,
    MAX_NAME_BYTES,
    START_MARK,
    TABLE_ROW,
    TRAILER,
    U32,
    Entry,
)
from returnn_core_datasets_rasr.segments import ATTRIBUTES


class ArchiveWriter:
    """Writes an archive of uncompressed entries, which gets its name on `close` or at the end of a `with` block.

    Until then it is `PATH.tmp_write`. After a crash, that file can be read as an archive without a table.
    """

    def __init__(self, path: FilePath, encoding: str = "utf-8") -> None:
        self._entries: dict[str, Entry] = {}
        self.path = os.path.abspath(path)
        self._encoding = encoding
        try:
            self._file = open(self.path + ".tmp_write", "wb")  # noqa: SIM115
        except OSError as error:
            raise UserError(f"Cannot write {self.path}: {error.strerror}. Check its folder.") from None
        self._file.write(MAGIC + b"\0")

    def add(self, name: str, content: bytes) -> Entry:
        """Add an entry with any content."""
        raw_name = name.encode(self._encoding)
        if self._file.closed:
            raise UserError(f"{self.path} is finished. Add {name!r} before that.")
        if name in self._entries:
            raise UserError(f"{self.path} has an entry {name!r} already. Give each segment its own name.")
        if not 0 < len(raw_name) <= MAX_NAME_BYTES or b"\0" in raw_name:
            raise UserError(f"{self.path}: {name!r:.80} is no name. Use 1 to {MAX_NAME_BYTES} bytes without NUL.")
        if len(content) > MAX_ENTRY_BYTES:
            raise UserError(f"{self.path}: {name!r} is past the limit of {MAX_ENTRY_BYTES:,} bytes. Split it.")
        self._file.write(U32.pack(START_MARK) + _string(raw_name))
        self._entries[name] = Entry(name, self._file.tell(), len(content), 0)
        self._file.writelines([ENTRY_HEAD.pack(len(content), 0, 0), content, U32.pack(END_MARK)])
        return self._entries[name]

    def add_features(self, name: str, frames: ArrayLike, times: ArrayLike) -> list[Entry]:
        """Add a segment's frames (T, D) with their start and end in seconds (T, 2). Returns the new entries."""
        try:
            frames = np.asarray(frames, np.float32)
            times = np.asarray(times, np.float64)
        except ValueError as error:
            raise UserError(f"{self.path}: {name!r} is not made of arrays of numbers ({error}).") from None
        if frames.shape[:1] == times.shape[:1] == (0,):
            return [self.add(name, b"")]
        if frames.ndim != 2 or times.shape != (len(frames), 2):
            raise UserError(
                f"{self.path}: {name!r} has frames of shape {frames.shape} and times of shape {times.shape}. "
                "Give (T, D) and (T, 2)."
            )
        attributes = _attributes(dim=frames.shape[1], duration=float(times[-1, 1] - times[0, 0]))
        return [self.add(name, _feature_block(frames, times)), self.add(name + ATTRIBUTES, attributes)]

    def close(self) -> None:
        """Write the table, and give the file its name."""
        if self._file.closed:
            return
        with self._file as file:
            table = file.tell()
            file.write(U32.pack(len(self._entries)))
            for entry in self._entries.values():
                file.write(_string(entry.name.encode(self._encoding)))
                file.write(TABLE_ROW.pack(entry.position, entry.size, entry.packed_size))
            hole_table = file.tell()
            file.write(U32.pack(0) + TRAILER.pack(hole_table, table))
            file.seek(len(MAGIC))
            file.write(b"\1")
        publish_file(self._file.name, self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._file.close()


def _string(text: bytes) -> bytes:
    return U32.pack(len(text)) + text


def _feature_block(frames: Array, times: Array) -> bytes:
    count, dim = frames.shape
    packets = np.empty(count, [("dim", "<u4"), ("values", "<f4", (dim,)), ("times", "<f8", (2,))])
    packets["dim"] = dim
    packets["values"] = frames
    packets["times"] = times
    return _string(FEATURES) + U32.pack(count) + packets.tobytes()


def _attributes(dim: int, duration: float) -> bytes:
    root = ElementTree.Element("flow-attributes")
    values = {"datatype": FEATURES.decode(), "sample-size": str(dim), "total-duration": f"{duration:.5f}"}
    for name, value in values.items():
        ElementTree.SubElement(root, "flow-attribute", name=name, value=value)
    return ElementTree.tostring(root, encoding="unicode").encode()
