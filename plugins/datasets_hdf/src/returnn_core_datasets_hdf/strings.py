"""Tags and labels: the one place where stored bytes become text, and text becomes stored bytes."""

from collections.abc import Iterable, Iterator, Sequence

import h5py
import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array
from returnn_core_datasets_hdf.storage import check_size

NO_LABELS = ["dummy-label"]

_BLOCK = 1 << 14


def terminated_blocks(array: h5py.Dataset) -> Iterator[bytes]:
    """The strings of an array as UTF-8, each up to its first NUL and followed by one."""
    for first in range(0, len(array), _BLOCK):
        strings = array[first : first + _BLOCK].ravel().tolist()
        block = b"\0".join(strings) + b"\0"
        if block.count(0) != len(strings):
            block = b"".join(string.partition(b"\0")[0] + b"\0" for string in strings)
        try:
            block.decode()
        except UnicodeDecodeError as error:
            position = block.count(0, 0, error.start)
            raise UserError(
                f"{array.file.filename}: entry {first + position} of {array.name[1:]!r}, {strings[position]!r:.80}, "
                "is not UTF-8. Write the file again with UTF-8 text."
            ) from None
        yield block


def read_strings(array: h5py.Dataset) -> list[str]:
    check_size(array)
    return b"".join(terminated_blocks(array)).decode().split("\0")[:-1]


def encode(strings: Iterable[object], what: str) -> list[bytes]:
    """Refuses what would not read back the same."""
    return [_encode(string, what) for string in strings]


def _encode(string: object, what: str) -> bytes:
    if not isinstance(string, str | bytes):
        raise UserError(f"The {what} {string!r:.80} is not a string. Convert it with str().")
    try:
        if isinstance(string, bytes):
            string = string.decode()
        encoded = string.encode()
    except UnicodeError:
        raise UserError(f"The {what} {string!r:.80} is not valid UTF-8. Correct it.") from None
    if 0 in encoded:
        raise UserError(f"The {what} {string!r:.80} has a NUL character, at which readers would end it. Remove it.")
    return encoded


def fixed_width(encoded: Sequence[bytes]) -> Array:
    """One byte wider than the longest, so that each string has its NUL."""
    return np.array(encoded, h5py.string_dtype("utf-8", max(map(len, encoded), default=0) + 1))
