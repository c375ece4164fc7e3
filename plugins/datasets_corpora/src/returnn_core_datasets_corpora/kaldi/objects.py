"""The matrices, vectors, alignments and recordings that an ark holds."""

import io
from typing import BinaryIO

import numpy as np

from returnn_core import BadSequenceError
from returnn_core.kit import Array

MAX_TEXT_BYTES = 256 << 20

_FLOATS = {b"F": "<f4", b"D": "<f8"}
_SIZED_INT = np.dtype([("size", "u1"), ("value", "<i4")])
_PERCENTILE_CODES = [0, 64, 192, 255]
_REMEDY = "Check that the scp file belongs to this ark, or write both again."


def read_array(file: BinaryIO) -> Array:
    """The object at the file's position, which it leaves just behind the object."""
    start = file.tell()
    if file.read(2) != b"\0B":
        file.seek(start)
        return _read_text(file)
    if file.read(1) == b"\4":
        file.seek(start + 2)
        return _read_alignment(file)
    file.seek(start + 2)
    kind = file.read(4).partition(b" ")[0]
    file.seek(start + 3 + len(kind))
    if kind in (b"FV", b"DV"):
        return _read(file, _FLOATS[kind[:1]], _read_count(file))
    if kind in (b"FM", b"DM"):
        rows, columns = _read_count(file), _read_count(file)
        return _read(file, _FLOATS[kind[:1]], rows * columns).reshape(rows, columns)
    if kind in (b"CM", b"CM2", b"CM3"):
        return _read_compressed(file, kind)
    raise BadSequenceError(f"byte {start:,} starts an object of the kind {kind!r}, which is not read. Use a matrix.")


def find_audio(file: BinaryIO) -> tuple[int, int]:
    """The offset and the size of the encoded audio at the file's position."""
    start = file.tell()
    head = file.read(16)
    if head.startswith(b"RIFF"):
        return start, 8 + int.from_bytes(head[4:8], "little")
    if head.startswith(b"AUDIO") and len(head) > 5:
        width = head[5]
        return start + 6 + width, int.from_bytes(head[6 : 6 + width], "little")
    raise BadSequenceError(f"byte {start:,} starts no audio. {_REMEDY}")


def _read(file: BinaryIO, dtype: str | np.dtype[np.void], count: int) -> Array:
    start = file.tell()
    size = count * np.dtype(dtype).itemsize
    if not 0 <= size <= file.seek(0, io.SEEK_END) - start:
        raise BadSequenceError(f"the file ends before the {size:,} bytes from byte {start:,} on. {_REMEDY}")
    file.seek(start)
    return np.frombuffer(file.read(size), dtype)


def _read_ints(file: BinaryIO, count: int) -> Array:
    """Each has its size in front of it."""
    start = file.tell()
    ints = _read(file, _SIZED_INT, count)
    if (ints["size"] != 4).any():
        raise BadSequenceError(f"byte {start:,} starts no 32-bit numbers. {_REMEDY}")
    values: Array = ints["value"]
    return values


def _read_alignment(file: BinaryIO) -> Array:
    """Posteriors and nested lists start just so, but go on with a number where a key should follow."""
    start = file.tell()
    labels = _read_ints(file, _read_count(file))
    end = file.tell()
    if file.read(1) in (b"\4", b"\x08"):
        raise BadSequenceError(
            f"byte {start:,} starts posteriors or a list of lists, which are not read. Store a matrix or an alignment."
        )
    file.seek(end)
    return labels


def _read_count(file: BinaryIO) -> int:
    count = int(_read_ints(file, 1)[0])
    if count < 0:
        raise BadSequenceError(f"an object has the size {count}. {_REMEDY}")
    return count


def _read_compressed(file: BinaryIO, kind: bytes) -> Array:
    least, span = _read(file, "<f4", 2)
    rows, columns = _read(file, "<u4", 2).tolist()
    if kind == b"CM3":
        return np.asarray(least + span / 255 * _read(file, "u1", rows * columns).reshape(rows, columns))
    if kind == b"CM2":
        return np.asarray(least + span / 65535 * _read(file, "<u2", rows * columns).reshape(rows, columns))
    # Each column has four percentiles, and its bytes lie on the straight lines between them.
    percentiles = least + span / 65535 * _read(file, "<u2", 4 * columns).reshape(columns, 4)
    codes = _read(file, "u1", rows * columns).reshape(columns, rows)
    positions = np.interp(np.arange(256), _PERCENTILE_CODES, range(4)).astype(np.float32)[codes]
    pieces = np.minimum(positions.astype(np.intp), 2)
    lower = np.take_along_axis(percentiles, pieces, axis=1)
    upper = np.take_along_axis(percentiles, pieces + 1, axis=1)
    return np.asarray(lower + (upper - lower) * (positions - pieces).astype(np.float32)).T


def _read_text(file: BinaryIO) -> Array:
    """An alignment is a line of numbers, a vector is such a line in brackets, and a matrix has a line for each row."""
    start = file.tell()
    lines = [file.readline(MAX_TEXT_BYTES)]
    try:
        if not lines[0].lstrip().startswith(b"["):
            # An offset that is wrong would give the end of some line, so the key has to end just before.
            file.seek(max(0, start - 1))
            if not lines[0].endswith(b"\n") or (start and file.read(1) not in b" \t"):
                raise ValueError
            file.seek(start + len(lines[0]))
            return np.array([int(word) for word in lines[0].split()], np.int32)
        while b"]" not in lines[-1]:
            lines.append(file.readline(MAX_TEXT_BYTES))
            if not lines[-1] or file.tell() - start > MAX_TEXT_BYTES:
                raise ValueError
        inside = b"".join(lines).strip()[1:].removesuffix(b"]")
        if len(lines) == 1:
            return np.array(inside.split(), np.float32)
        return np.array([row.split() for row in inside.splitlines() if row.strip()], np.float32)
    except (ValueError, OverflowError):
        raise BadSequenceError(f"byte {start:,} starts no matrix, vector or alignment. {_REMEDY}") from None
