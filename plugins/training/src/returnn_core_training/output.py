"""Tables and JSON, as the commands that report print them."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

__all__ = ["counted", "print_json", "print_table", "printable"]


def print_json(report: Any) -> None:
    """Prints nested dicts and lists as strict JSON."""
    print(json.dumps(_strict(report), indent=1, allow_nan=False))


def _strict(value: Any) -> Any:
    """JSON has no numbers that are not finite, so these become "nan", "inf" and "-inf"."""
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def printable(text: str) -> str:
    """With escapes for what would move the cursor."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_table(rows: Sequence[Sequence[object]], left: Collection[int] = (), indent: str = "") -> None:
    """The first row is the heading. The columns numbered in `left` hold text."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        aligned = [cell.ljust(widths[n]) if n in left else cell.rjust(widths[n]) for n, cell in enumerate(row)]
        print((indent + "  ".join(aligned)).rstrip())


def counted(count: int, noun: str) -> str:
    """Such as "1 batch" or "1,200 batches"."""
    if count == 1:
        return f"1 {noun}"
    if noun.endswith("tch"):
        return f"{count:,} {noun}es"
    return f"{count:,} {noun}s"
