"""The text tables of a data directory, whose lines are a key and a value."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from returnn_core import UserError
from returnn_core.kit import PackedStrings, read_text

_LINE = re.compile(r"[ \t]*([^ \t]+)[ \t]*(.*)")


class Table:
    def __init__(self, path: str) -> None:
        self.path = path
        self.values: dict[str, str] = {}
        self._lines: dict[str, int] = {}
        for number, line in enumerate(read_text(path).split("\n"), 1):
            match = _LINE.match(line.lstrip("\ufeff"))  # Joined files have a byte order mark inside.
            if not match:
                continue
            key = match[1]
            if key in self.values:
                raise UserError(f"{path}, line {number}: {key!r} is on line {self._lines[key]} too. Remove one.")
            self.values[key] = match[2].rstrip(" \t")
            self._lines[key] = number

    def place(self, key: str) -> str:
        return f"{self.path}, line {self._lines[key]}"

    def column(self, keys: Iterable[str]) -> PackedStrings:
        """The values of these keys. That of an absent key is empty."""
        return PackedStrings.of(self.values.get(key, "") for key in keys)

    def number(self, key: str) -> float:
        try:
            value = float(self.values[key])
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise UserError(f"{self.place(key)}: {self.values[key]!r} is no length. Write a number such as 12 or 1.5.")
        return value

    def require_files(self) -> None:
        """For an scp file, whose values have to be paths."""
        for key, value in self.values.items():
            if value.endswith("|") or value.startswith("|"):
                raise UserError(
                    f"{self.place(key)}: {value!r:.200} is a shell line, and those are never run. "
                    "Name the file itself; WAV, FLAC and uncompressed SPHERE need no conversion."
                )
            if value in ("", "-") or "://" in value:
                raise UserError(f"{self.place(key)}: {value!r} is no local file. Write the line as KEY PATH.")


class Segment(NamedTuple):
    recording: str
    start: float
    duration: float  # NaN if it lasts to the end of the recording.
    channel: int  # -1 for all.


def parse_segment(segments: Table, key: str) -> Segment:
    try:
        recording, first, last, *rest = segments.values[key].split()
        start, end = float(first), float(last)
        (channel,) = map(int, rest or ["-1"])
    except ValueError:
        raise UserError(
            f"{segments.place(key)}: {segments.values[key]!r:.200} is no segment. "
            "Write UTTERANCE RECORDING START END, with seconds such as 1.5, and perhaps a channel from 0."
        ) from None
    if not 0 <= start < math.inf or not (start < end < math.inf or end == -1):
        raise UserError(f"{segments.place(key)}: the segment runs from {first} to {last}. Correct the times.")
    if not -1 <= channel < 2**16:
        raise UserError(f"{segments.place(key)}: there is no channel {channel}. Count them from 0.")
    if end == -1:
        return Segment(recording, start, math.nan, channel)
    return Segment(recording, start, end - start, channel)
