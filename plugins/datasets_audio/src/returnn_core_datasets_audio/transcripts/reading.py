"""Pairs the rows of a table of transcripts with the audio files in a folder."""

import os
from collections.abc import Sequence

import attrs

from returnn_core import UserError
from returnn_core.kit import FilePath, examples, log, require_file, suggest
from returnn_core_datasets_audio.transcripts.folder import AUDIO_ENDINGS, AudioFolder, comparable, find_audio_files
from returnn_core_datasets_audio.transcripts.layout import Table, TableOptions, read_table
from returnn_core_datasets_audio.transcripts.tables import TableRow

_MAX_PROBLEMS_SHOWN = 20
_MAX_FILES_SUGGESTED = 5000  # Finding the nearest of more names takes too long.


@attrs.frozen
class Transcript:
    """A row of a table of transcripts. `file` is the audio file that it means, as the folder's list spells it."""

    tag: str
    text: str
    file: str


def read_transcripts(
    path: FilePath,
    folder: FilePath,
    files: Sequence[str] | None = None,
    *,
    file_column: str | int | None = None,
    text_column: str | int | None = None,
    tag_column: str | int | None = None,
    encoding: str | None = None,
) -> list[Transcript]:
    """The rows of a CSV or TSV file, each with its audio file. docs/audio.md describes such tables.

    `files` are the audio files to choose from, relative to `folder`; by default all that it holds. A column is a
    heading or a number from 1. One UserError names the rows that are wrong, and files without a row get a warning.
    """
    audio = AudioFolder(os.fspath(folder), files or find_audio_files(folder))
    return pair_rows(require_file(path), audio, TableOptions(file_column, text_column, tag_column, encoding))


def pair_rows(path: str, folder: AudioFolder, options: TableOptions) -> list[Transcript]:
    table = read_table(path, folder, options)
    if table.columns["file"] == table.columns["text"]:
        raise UserError(
            f"{path}: column {table.columns['file'] + 1} would hold both the file names and the texts. "
            f"Give both {options.spell('file_column', 'text_column')}."
        )
    if not table.rows:
        raise UserError(f"{path} has no rows below its headings. Add one for each audio file.")
    transcripts = _transcripts(path, table, folder, options)
    unused = sorted(set(folder.files) - {transcript.file for transcript in transcripts})
    if unused:
        log.warning("%d audio files have no row in %s and are left out: %s.", len(unused), path, examples(unused))
    without_text = [transcript.tag for transcript in transcripts if not transcript.text]
    if without_text:
        log.warning("%d rows of %s have no text: %s.", len(without_text), path, examples(without_text))
    return transcripts


def _transcripts(path: str, table: Table, folder: AudioFolder, options: TableOptions) -> list[Transcript]:
    transcripts = []
    problems = []
    lines: dict[str, int] = {}
    for row in table.rows:
        try:
            transcript = _transcript(row, table, folder, options)
            first_line = lines.setdefault(transcript.tag, row.line)
            if first_line != row.line:
                remedy = f"Remove one, or use {options.spell('tag_column')}."
                raise UserError(f"{transcript.tag!r} is on line {first_line} too. {remedy}")
            transcripts.append(transcript)
        except UserError as error:
            problems.append(f"{path}, line {row.line}: {error}")
        if len(problems) == _MAX_PROBLEMS_SHOWN:
            problems.append("The lines after these are not checked yet.")
            break
    if problems:
        raise UserError("\n".join(problems))
    return transcripts


def _transcript(row: TableRow, table: Table, folder: AudioFolder, options: TableOptions) -> Transcript:
    if any(_holds_other_rows(cell, table.delimiter, folder) for cell in row.cells):
        raise UserError(
            "a quoted cell runs on into the next row. Put the whole cell in quotation marks, and double those inside."
        )
    if len(row.cells) > table.width:
        raise UserError(
            f"the row has {len(row.cells)} cells instead of {table.width}. Put a text that holds the delimiter in "
            f"quotation marks, or add headings, or choose with {options.spell('text_column')}."
        )
    padded = row.cells + [""] * table.width
    cells = {role: padded[place] for role, place in table.columns.items()}
    files = folder.matches(cells["file"])
    if not files:
        remedy = _remedy_for_name(cells["file"], folder)
        if row is table.rows[0]:
            remedy += f" If this line has the headings, name them with {options.spell('file_column', 'text_column')}."
        raise UserError(f"{folder.path} has no audio file {cells['file']!r}. {remedy}")
    if len(files) > 1:
        raise UserError(f"{cells['file']!r} could be any of {examples(files)}. Give its folder and ending.")
    if cells.get("tag") == "":
        raise UserError("the tag is empty. Fill it in.")
    tag = cells.get("tag") or os.path.splitext(comparable(files[0]))[0]
    return Transcript(tag, " ".join(cells["text"].split()), files[0])


def _holds_other_rows(cell: str, delimiter: str, folder: AudioFolder) -> bool:
    """Two stray quotation marks swallow the rows between them. Those show by the audio files that they name."""
    later_rows = [line for line in cell.split("\n")[1:] if delimiter in line]
    names = [name.strip() for line in later_rows for name in line.split(delimiter)]
    return any(name.lower().endswith(AUDIO_ENDINGS) or folder.matches(name) for name in names)


def _remedy_for_name(name: str, folder: AudioFolder) -> str:
    if len(folder.files) > _MAX_FILES_SUGGESTED:
        return "Correct the row."
    return suggest(name, folder.files)
