"""Data files that set-ups read through RETURNN's helpers."""

from typing import Any

from returnn_core import UserError
from returnn_core.kit import FilePath, decode_text, parse_json, parse_literal, read_text


def literal_eval(s: str | bytes) -> Any:
    """What `ast.literal_eval` gives, also for texts too large for that."""
    if isinstance(s, bytes):
        s = decode_text(s, "The text")
    return parse_literal(s, "The text")


def load_json(filename: FilePath | None = None, content: str | None = None) -> Any:
    """The JSON of a file or a text, which may have comments."""
    if filename is not None and content is None:
        return parse_json(read_text(filename), str(filename))
    if content is not None and filename is None:
        return parse_json(content, "The text")
    raise TypeError("load_json takes either a filename or the content.")


def load_txt_vector(filename: FilePath) -> list[float]:
    """The numbers of a file that has one on each line."""
    numbers = []
    for number, line in enumerate(read_text(filename).splitlines(), 1):
        try:
            if line.strip():
                numbers.append(float(line))
        except ValueError:
            raise UserError(f"{filename}, line {number}: {line!r:.60} is no number. Write one on each line.") from None
    return numbers
