"""Opening data files, with failures as messages that name the file."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from returnn_core import UserError
from returnn_core.kit import Array, FileStamp


@contextmanager
def open_unpacked(name: str) -> Iterator[BinaryIO]:
    """The file for reading bytes, unpacked if its name ends in `.gz`."""
    opener = gzip.open if name.endswith(".gz") else open
    with naming_failures(name), opener(name, "rb") as file:
        yield cast(BinaryIO, file)


def read_spans(stamp: FileStamp, starts: Array, lengths: Array) -> list[bytes]:
    """These byte ranges of a file, if it is still the one that was stamped."""
    with naming_failures(stamp.path), open(stamp.path, "rb", buffering=0) as file:
        descriptor = file.fileno()
        spans = zip(starts.tolist(), lengths.tolist(), strict=True)
        contents = [os.pread(descriptor, length, start) for start, length in spans]
    stamp.check()
    return contents


@contextmanager
def naming_failures(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {name}: {error}. Restore the file or create it again.") from None
    except MemoryError:
        raise UserError(f"{name} does not fit into the memory. Unpack it if it is gzipped, or split it.") from None
