"""Text files as people save them: any line ends, a byte order mark, gzipped or not."""

import codecs
import gzip
import io
import os
import zlib
from typing import Any, TypeAlias

from returnn_core._errors import UserError, nearest

FilePath: TypeAlias = str | os.PathLike[str]

MAX_FILE_BYTES = 4 << 30  # After unpacking. Stops a gzip bomb, or a wrong path, from filling the memory.
_BLOCK_BYTES = 16 << 20


def require_file(path: FilePath) -> str:
    """`path` as a string. Raises a UserError, with the nearest existing name, unless it is a readable file."""
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"Expected a file name, got {path!r}.")
    name = os.fspath(path)
    if os.path.isdir(name):
        raise UserError(f"{name} is a directory. Name a file.")
    if not os.path.exists(name):
        raise UserError(f"The file {name} does not exist. {_where_else(name)}")
    if not os.access(name, os.R_OK):
        raise UserError(f"The file {name} is not readable. Check its permissions.")
    return name


def _where_else(name: str) -> str:
    folder, base = os.path.split(name)
    if os.path.islink(name):
        return f"It is a link to {os.readlink(name)}, which is missing."
    try:
        match = nearest(base, os.listdir(folder or "."), cutoff=0.75)
    except OSError:
        match = None
    if match:
        return f"Did you mean {os.path.join(folder, match)}?"
    if os.path.isabs(name):
        return "Check the path."
    return f"Check the path; relative ones start at {os.getcwd()}."


def read_bytes(path: FilePath, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """The content of a file, unpacked if its name ends in `.gz`. More than `max_bytes` are a UserError."""
    name = require_file(path)
    too_large = UserError(f"{name} holds more than the limit of {max_bytes:,} bytes. Is it the right file?")
    if os.path.getsize(name) > max_bytes and not name.endswith(".gz"):
        raise too_large
    opener = gzip.open if name.endswith(".gz") else open
    content = io.BytesIO()
    try:
        with opener(name, "rb") as file:
            while block := file.read(_BLOCK_BYTES):
                content.write(block)
                if content.tell() > max_bytes:
                    raise too_large
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {name}: {error}. Restore the file or create it again.") from None
    except MemoryError:
        raise UserError(f"{name} does not fit into the memory. Is it the right file?") from None
    return content.getvalue()


def _encoding(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig"


def open_text(file: Any, errors: str = "strict") -> io.TextIOWrapper:
    """A binary file that has `peek` as a text stream, in the encodings of `decode_text`. It has read nothing yet."""
    return io.TextIOWrapper(file, _encoding(file.peek(2)), errors)


def decode_text(content: bytes, name: str) -> str:
    """UTF-8 (or marked UTF-16) as text without the mark, with every line end turned into a line feed."""
    try:
        text = content.decode(_encoding(content))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{name}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{name}, line {line}: a NUL byte, so this is damaged or not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: FilePath, max_bytes: int = MAX_FILE_BYTES) -> str:
    """A text file as `decode_text` gives it, unpacked if its name ends in `.gz`."""
    return decode_text(read_bytes(path, max_bytes), os.fspath(path))
