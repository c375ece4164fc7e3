"""Pairs the rows of a table of transcripts with the audio files in a folder."""

import os
import re
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import attrs

from returnn_core import UserError
from returnn_core.kit import examples, log, suggest
from returnn_core_datasets_audio.commands.tables import DELIMITERS, Row, read_table_text, split_line, split_rows

_AUDIO_ENDINGS = {".aif", ".aiff", ".au", ".caf", ".flac", ".mp3", ".oga", ".ogg", ".opus", ".sph", ".w64", ".wav"}
_HEADINGS = {
    "file": ("file", "filename", "filepath", "path", "audio", "audiofile", "audiopath", "wav", "wavfilename", "id"),
    "text": ("text", "transcript", "transcription", "sentence", "orth"),
}
_TOP_LINES = 50  # How far down the headings may stand, below a title.
_MAX_PROBLEMS_SHOWN = 20
_MAX_FILES_SUGGESTED = 5000  # Finding the nearest of more names takes too long.


@attrs.frozen
class Transcript:
    tag: str
    text: str
    file: str  # Relative to the folder, with forward slashes.


@attrs.frozen
class _Table:
    rows: list[Row]  # Without the headings.
    columns: dict[str, int]
    width: int


class AudioFolder:
    """Finds a file by its relative path or its base name, with or without the ending."""

    def __init__(self, path: str) -> None:
        if not os.path.isdir(path):
            raise UserError(f"{path} is not a folder. Name the folder that holds the audio files.")
        self.path = path
        self.files = sorted(
            file.relative_to(path).as_posix()
            for file in _files_below(path)
            if file.suffix.lower() in _AUDIO_ENDINGS and not file.name.startswith("._")  # Left behind by macOS.
        )
        if not self.files:
            raise UserError(f"{path} holds no audio files. Use the endings {', '.join(sorted(_AUDIO_ENDINGS))}.")
        self._by_path, self._by_base_name = defaultdict(list), defaultdict(list)
        for file in self.files:
            for name in (file, os.path.splitext(file)[0]):
                self._by_path[_comparable(name)].append(file)
                self._by_base_name[_comparable(os.path.basename(name))].append(file)

    def matches(self, name: str) -> list[str]:
        name = _comparable(name)
        from_outside = _comparable(os.path.relpath(name, self.path)) if name else ""
        return self._by_path.get(name) or self._by_base_name.get(name) or self._by_path.get(from_outside) or []


def _files_below(top: str) -> Iterator[Path]:
    """Follows links to folders, unless they lead back to one that the path has come through."""
    for folder, inner, names in os.walk(top, followlinks=True):
        passed = {Path(top, way).resolve() for way in Path(folder, "-").relative_to(top).parents}
        inner[:] = [name for name in inner if Path(folder, name).resolve() not in passed]
        yield from (Path(folder, name) for name in names)


def _comparable(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/").removeprefix("./"))


def read_transcripts(
    path: str, folder: AudioFolder, chosen: dict[str, str], encoding: str | None = None
) -> list[Transcript]:
    """`chosen` may give a heading or a number for the columns "file", "text" and "tag"."""
    table = _table(read_table_text(path, encoding), path, folder, chosen)
    if table.columns["file"] == table.columns["text"]:
        raise UserError(
            f"{path}: column {table.columns['file'] + 1} would hold both the file names and the texts. "
            "Give both --file-column and --text-column."
        )
    transcripts, problems = [], []
    lines: dict[str, int] = {}
    for row in table.rows:
        try:
            transcript = _transcript(row, table.columns, table.width, folder)
            if (first := lines.setdefault(transcript.tag, row.line)) != row.line:
                raise UserError(f"{transcript.tag!r} is on line {first} too. Remove one, or use --tag-column.")
            transcripts.append(transcript)
        except UserError as error:
            problems.append(f"{path}, line {row.line}: {error}")
            if len(problems) == _MAX_PROBLEMS_SHOWN:
                problems.append("The lines after these are not checked yet.")
                break
    if problems or not transcripts:
        raise UserError("\n".join(problems) or f"{path} has no rows below its headings. Add one for each audio file.")
    if unused := sorted(set(folder.files) - {transcript.file for transcript in transcripts}):
        log.warning("%d audio files have no row in %s and are left out: %s.", len(unused), path, examples(unused))
    if silent := [transcript.tag for transcript in transcripts if not transcript.text]:
        log.warning("%d rows of %s have no text: %s.", len(silent), path, examples(silent))
    return transcripts


def _table(text: str, path: str, folder: AudioFolder, chosen: dict[str, str]) -> _Table:
    lines = text.split("\n")
    given = {role: int(n) - 1 for role, n in chosen.items() if _is_number(n)}
    is_swapped = given.get("file") == 1 or given.get("text") == 0
    numbered = {"file": int(is_swapped), "text": int(not is_swapped)} | given
    for (number, line), delimiter in product(enumerate(lines[:_TOP_LINES]), DELIMITERS):
        cells = split_line(line, delimiter)
        is_data = len(cells) > max(numbered.values()) and folder.matches(cells[numbered["file"]])
        if is_data and all(map(_is_number, chosen.values())):
            # The lines above stay, so that a misspelt file in the first row is not taken for a title.
            rows = [row for row in split_rows(text, delimiter, path) if row.cells != ["sep="]]
            usual_width = statistics.mode(len(row.cells) for row in rows) if chosen else 0
            return _Table(rows, numbered, max(usual_width, max(numbered.values()) + 1))
        if columns := _columns(cells, chosen):
            heading, *rows = split_rows("\n" * number + "\n".join(lines[number:]), delimiter, path)
            rows = [row for row in rows if row.cells != heading.cells]  # Joined files repeat their headings.
            return _Table(rows, _columns(heading.cells, chosen) or columns, len(heading.cells))
    wanted = " and ".join(map(repr, ({"file": "file", "text": "text"} | chosen).values()))
    raise UserError(
        f"{path} has no columns {wanted}, nor a row that starts with an audio file such as {folder.files[0]!r}. "
        f"It begins with {text.strip()[:80]!r}. Name the columns with --file-column and --text-column."
    )


def _is_number(column: str) -> bool:
    return column.isdecimal() and int(column) > 0


def _columns(cells: list[str], chosen: dict[str, str]) -> dict[str, int] | None:
    """The place of each column, if these cells are the headings."""
    headings, columns, recognised = [_heading(cell) for cell in cells], {}, False
    for role in {*_HEADINGS, *chosen}:
        if _is_number(chosen.get(role, "")):
            columns[role] = int(chosen[role]) - 1
            recognised |= any(heading in _HEADINGS.get(role, ()) for heading in headings)
        elif found := [n for n in ([_heading(chosen[role])] if role in chosen else _HEADINGS[role]) if n in headings]:
            columns[role], recognised = headings.index(found[0]), True
        else:
            return None
    return columns if recognised and max(columns.values()) < len(cells) else None


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _transcript(row: Row, columns: dict[str, int], width: int, folder: AudioFolder) -> Transcript:
    if len(row.cells) > width:
        raise UserError(
            f"the row has {len(row.cells)} cells instead of {width}. Put a text that holds the delimiter in quotation "
            "marks, or add headings, or choose with --text-column."
        )
    cells = {role: row.cells[place] if place < len(row.cells) else "" for role, place in columns.items()}
    files = folder.matches(cells["file"])
    if not files:
        hint = suggest(cells["file"], folder.files) if len(folder.files) <= _MAX_FILES_SUGGESTED else "Correct the row."
        raise UserError(f"{folder.path} has no audio file {cells['file']!r}. {hint}")
    if len(files) > 1:
        raise UserError(f"{cells['file']!r} could be any of {examples(files)}. Give its folder and ending.")
    if cells.get("tag") == "":
        raise UserError("the tag is empty. Fill it in.")
    tag = cells.get("tag") or os.path.splitext(_comparable(files[0]))[0]
    return Transcript(tag, " ".join(cells["text"].split()), files[0])
