"""Parses the tables of a Kaldi data directory."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from returnn_core import UserError
from returnn_core.kit import examples, read_text


class Utterance(NamedTuple):
    tag: str
    text: str
    audio_file: str
    start: float = 0.0
    duration: float | None = None  # In seconds. None reaches to the end of the recording.


class Line(NamedTuple):
    value: str
    place: str


def read_directory(folder: Path) -> list[Utterance]:
    """The utterances in the order of `segments`, or of `wav.scp` if there is no such file."""
    recordings = read_table(folder / "wav.scp")
    texts = read_table(folder / "text")
    for row in recordings.values():
        if not row.value or row.value.endswith("|"):
            raise UserError(f"{row.place}: expected the path of an audio file. Commands are not run; convert first.")
    audio_table = folder / "segments"
    if not audio_table.exists():
        audio_table = folder / "wav.scp"
    rows = read_table(audio_table)
    for absent, lacking in ((rows.keys() - texts, folder / "text"), (texts.keys() - rows, audio_table)):
        if absent:
            raise UserError(f"{lacking} has no line for {examples(sorted(absent))}. Add or remove them everywhere.")
    if audio_table.name == "wav.scp":
        return [Utterance(tag, texts[tag].value, row.value) for tag, row in rows.items()]
    return [Utterance(tag, texts[tag].value, *_segment(row, recordings)) for tag, row in rows.items()]


def read_table(path: Path) -> dict[str, Line]:
    """Each line is an id, white space, and the rest."""
    rows: dict[str, Line] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        match = re.fullmatch(r"([^ \t]+)[ \t]*(.*)", line.strip())
        if match:
            place = f"{path}, line {number}"
            if match[1] in rows:
                raise UserError(f"{place}: {match[1]!r} is already in {rows[match[1]].place}. Remove one.")
            rows[match[1]] = Line(match[2], place)
    return rows


def _segment(row: Line, recordings: dict[str, Line]) -> tuple[str, float, float | None]:
    try:
        recording, first, last = row.value.split()
        start, end = float(first), float(last)
    except ValueError:
        raise UserError(f"{row.place}: write the line as UTTERANCE RECORDING START END, in seconds.") from None
    if recording not in recordings:
        raise UserError(f"{row.place}: the recording {recording!r} is not in wav.scp. Add it there.")
    if not 0 <= start < math.inf or not (start < end < math.inf or end == -1):
        raise UserError(f"{row.place}: the segment runs from {first} to {last}. Correct the times.")
    if end == -1:
        return recordings[recording].value, start, None
    return recordings[recording].value, start, end - start
