"""Text files with one item on each line."""

import os
from collections.abc import Iterator

from returnn_core import UserError
from returnn_core.kit import FilePath, read_text

MAX_TEXT_BYTES = 4 << 30


def read_lines(path: FilePath, max_bytes: int = MAX_TEXT_BYTES) -> list[str]:
    """The stripped lines, up to the last that is not blank."""
    # Joining files leaves their byte order marks at the start of lines, and on Windows a Ctrl-Z at the end.
    text = read_text(path, max_bytes).replace("\n\ufeff", "\n").removesuffix("\x1a")
    return [line.strip() for line in text.rstrip().split("\n")]


def content_lines(path: FilePath) -> Iterator[tuple[int, str]]:
    """The stripped lines with their numbers, without the blank ones and the comments that RASR skips."""
    for number, line in enumerate(read_lines(path), 1):
        if line and not line.startswith("#"):
            yield number, line


def read_numbering(path: FilePath) -> dict[str, int]:
    """Each line's text with its index, for files in which that index is a class."""
    lines = read_lines(path)
    if not any(lines):
        raise UserError(f"{os.fspath(path)} is empty. Write one label on each line.")
    indices: dict[str, int] = {}
    for index, line in enumerate(lines):
        place = f"{os.fspath(path)}, line {index + 1}"
        if not line:
            raise UserError(f"{place} is blank, so the classes of later lines are ambiguous. Remove it or fill it.")
        if line in indices:
            raise UserError(f"{place}: {line!r} is on line {indices[line] + 1} too. Remove or rename one.")
        indices[line] = index
    return indices
