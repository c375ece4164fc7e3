"""Finds objects in arks by their locations, which are written FILE:OFFSET[ROWS,COLUMNS]."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import Array, FileStamp, error_context, read_bytes
from returnn_core_datasets_audio import Clip
from returnn_core_datasets_corpora.kaldi.objects import find_audio, read_array

_LOCATION = re.compile(r"(?P<file>.*?)(?::(?P<offset>[0-9]{1,18}))?(?:\[(?P<range>[0-9:,]*)\])?")
_RANGE = re.compile(r"([0-9]{1,18}):([0-9]{1,18})")
_KEY = re.compile(rb"\s*([^\s\0]+)[ \t]")
_MAX_KEY_BYTES = 4096
_MAX_MISSING_ROWS = 3  # Rows that are computed from times may reach a little too far, which Kaldi allows.


class Arks:
    """The arks that one dataset reads."""

    def __init__(self, watch: Callable[[str], FileStamp]) -> None:
        self._watch = watch
        self._stamps: dict[str, FileStamp] = {}
        self._unpacked: dict[str, bytes] = {}

    def expect(self, locations: Iterable[str]) -> None:
        """Call it when the locations have been read. Their offsets hold only while the arks stay as they are."""
        for location in locations:
            path, offset, _ = _parse(location)
            if offset is not None:
                self._add(path)

    def scan(self, path: str) -> Iterator[tuple[str, str]]:
        """The key and the location of each object in an ark that has no scp file."""
        self._add(path)
        with self._open(path, 0) as file:
            while True:
                start = file.tell()
                head = file.read(_MAX_KEY_BYTES)
                if not head.strip():
                    return
                match = _KEY.match(head)
                if not match:
                    raise UserError(
                        f"byte {start:,} starts no key. Is it an ark? The name of an scp file ends in .scp."
                    )
                file.seek(start + match.end())
                yield match[1].decode(errors="replace"), f"{path}:{file.tell()}"
                read_array(file)

    def array(self, location: str) -> Array:
        path, offset, ranges = _parse(location)
        with self._open(path, offset or 0) as file:
            array = read_array(file)
            if ranges is None:
                return array
            return _select(array, ranges)

    def clip(self, location: str) -> Clip:
        path, offset, _ = _parse(location)
        if offset is None:
            return Clip(location)
        if location.endswith("]"):
            raise UserError(f"{location} selects samples by a range, which is not read. Use a segments file.")
        with self._open(path, offset) as file:
            offset, size = find_audio(file)
        return Clip(self._unpacked.get(path, path), offset=offset, size=size)

    def _add(self, path: str) -> None:
        if path not in self._stamps:
            self._stamps[path] = self._watch(path)
            if path.endswith(".gz"):  # As alignments often are. gzip has no random access.
                self._unpacked[path] = read_bytes(path)

    @contextmanager
    def _open(self, path: str, offset: int) -> Iterator[BinaryIO]:
        try:
            file = io.BytesIO(self._unpacked[path]) if path in self._unpacked else open(path, "rb")  # noqa: SIM115
            with file, error_context(path):
                file.seek(offset)
                yield file
        except OSError as error:
            raise BadSequenceError(f"cannot read {path}: {error.strerror}. Restore the file.") from None
        finally:
            if path in self._stamps:
                self._stamps[path].check()


def _parse(location: str) -> tuple[str, int | None, str | None]:
    match = _LOCATION.fullmatch(location)
    if match is None or (match["offset"] is None and match["range"] is None):
        return location, None, None
    offset = int(match["offset"]) if match["offset"] else None
    return match["file"], offset, match["range"]


def _select(array: Array, ranges: str) -> Array:
    """Both ends of a range are included."""
    parts = ranges.split(",")
    mismatch = BadSequenceError(f"[{ranges}] selects no part of an array of the shape {array.shape}. Correct it.")
    if len(parts) > array.ndim:
        raise mismatch
    slices = []
    for part, size, spare in zip(parts, array.shape, (_MAX_MISSING_ROWS, 0), strict=False):
        match = _RANGE.fullmatch(part)
        if part in ("", ":"):
            slices.append(slice(None))
        elif match and int(match[1]) <= int(match[2]) < size + spare and int(match[1]) < size:
            slices.append(slice(int(match[1]), int(match[2]) + 1))
        else:
            raise mismatch
    return array[tuple(slices)]
