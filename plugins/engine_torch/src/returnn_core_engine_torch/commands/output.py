"""Tables and JSON, as the commands that report print them."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any


def print_json(report: Any) -> None:
    print(json.dumps(_strict(report), indent=1, allow_nan=False))


def _strict(value: Any) -> Any:
    """JSON has no numbers that are not finite, so these become "nan", "inf" and "-inf"."""
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def printable(text: str) -> str:
    """With escapes for what would move the cursor."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_table(rows: Sequence[Sequence[object]], left: Collection[int] = (), indent: str = "") -> None:
    """The first row is the heading. The columns numbered in `left` hold text."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        aligned = ((str.ljust if n in left else str.rjust)(cell, widths[n]) for n, cell in enumerate(row))
        print((indent + "  ".join(aligned)).rstrip())


def counted(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun == "batch" else "s"
    return f"{count:,} {noun}{ending}"
