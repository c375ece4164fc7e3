"""Where a table of transcripts starts, and which of its columns hold the files, the texts and the tags."""

import re
import statistics
from itertools import product

import attrs

from returnn_core import UserError
from returnn_core.kit import examples
from returnn_core_datasets_audio.transcripts.folder import AudioFolder
from returnn_core_datasets_audio.transcripts.tables import TableRow, read_table_text, split_line, split_rows

_DELIMITERS = "\t;|,"  # The likelier one is to occur in a text, the later it is tried.
_HEADINGS: dict[str, tuple[str, ...]] = {
    "file": ("file", "filename", "filepath", "path", "audio", "audiofile", "audiopath", "wav", "wavfilename", "id"),
    "text": ("text", "transcript", "transcription", "sentence", "orth", "wrd"),
}
_TOP_LINES = 50  # How far down the headings may stand, below a title.


@attrs.frozen
class TableOptions:
    """What the user has said about a table."""

    file_column: str | int | None = None
    text_column: str | int | None = None
    tag_column: str | int | None = None
    encoding: str | None = None
    are_flags: bool = False

    @property
    def chosen(self) -> dict[str, str]:
        """A heading or a number from 1, for any of "file", "text" and "tag"."""
        columns = {"file": self.file_column, "text": self.text_column, "tag": self.tag_column}
        return {role: str(column) for role, column in columns.items() if column not in (None, "")}

    def spell(self, *names: str) -> str:
        """These options as the user would write them, for a message."""
        if self.are_flags:
            names = tuple("--" + name.replace("_", "-") for name in names)
        return " and ".join(names)


@attrs.frozen
class Table:
    rows: list[TableRow]  # Without the headings.
    columns: dict[str, int]
    width: int
    delimiter: str


def read_table(path: str, folder: AudioFolder, options: TableOptions) -> Table:
    """The first line that has known headings, or that names an audio file, decides the delimiter and the columns."""
    text = read_table_text(path, options.encoding, options.spell("encoding"))
    top = text.split("\n", _TOP_LINES)[:_TOP_LINES]
    numbered = _numbered_columns(options.chosen)
    for (number, line), delimiter in product(enumerate(top), _DELIMITERS):
        cells = split_line(line, delimiter)
        if numbered and len(cells) > max(numbered.values()) and folder.matches(cells[numbered["file"]]):
            # The lines above stay, so that a misspelt file in the first row is not taken for a title.
            return _without_headings(text, delimiter, numbered, path, options)
        columns = _headed_columns(cells, options.chosen)
        if columns:
            without_title = "\n" * number + text.split("\n", number)[-1]
            heading, *rows = split_rows(without_title, delimiter, path)
            rows = [row for row in rows if row.cells != heading.cells]  # Joined files repeat their headings.
            return Table(rows, columns, len(heading.cells), delimiter)
    first_words = text.lstrip().partition("\n")[0].split()
    if not options.chosen and len(first_words) > 1 and folder.matches(first_words[0]):
        return _names_with_texts(text)
    wanted = {"file": "file", "text": "text"} | options.chosen
    raise UserError(
        f"{path} has no columns {' and '.join(map(repr, wanted.values()))}, "
        f"nor a row that starts with an audio file such as {folder.files[0]!r}. It begins with {text.strip()[:80]!r}. "
        f"Name the columns with {options.spell('file_column', 'text_column')}."
    )


def _names_with_texts(text: str) -> Table:
    """As LibriSpeech and Kaldi have them: the first blank of a line ends the name, and nothing is quoted."""
    lines = enumerate(text.split("\n"), 1)
    rows = [TableRow(number, line.strip().split(maxsplit=1)) for number, line in lines if line.strip()]
    return Table(rows, {"file": 0, "text": 1}, 2, " ")


def _without_headings(text: str, delimiter: str, columns: dict[str, int], path: str, options: TableOptions) -> Table:
    rows = [row for row in split_rows(text, delimiter, path) if row.cells != ["sep="]]  # A hint for Excel.
    needed_width = max(columns.values()) + 1
    usual_width = statistics.mode(len(row.cells) for row in rows)
    if usual_width > needed_width and not options.chosen:
        raise UserError(
            f"{path}, line {rows[0].line}: the table has {usual_width} columns, and no known headings among "
            f"{examples([cell[:40] for cell in rows[0].cells], 12)}. "
            f"Choose by heading or number with {options.spell('file_column', 'text_column')}, "
            f"or put texts that hold {delimiter!r} in quotation marks."
        )
    return Table(rows, columns, max(usual_width, needed_width), delimiter)


def _numbered_columns(chosen: dict[str, str]) -> dict[str, int] | None:
    """The place of each column in a table without headings. None if the user has named a heading."""
    if not all(map(_is_number, chosen.values())):
        return None
    given = {role: int(number) - 1 for role, number in chosen.items()}
    if given.get("file") == 1 or given.get("text") == 0:
        return {"file": 1, "text": 0} | given
    return {"file": 0, "text": 1} | given


def _headed_columns(cells: list[str], chosen: dict[str, str]) -> dict[str, int] | None:
    """The place of each column, if these cells are the headings."""
    headings = [_heading(cell) for cell in cells]
    columns = {}
    is_recognised = False
    for role in {*_HEADINGS, *chosen}:
        choice = chosen.get(role, "")
        names = _HEADINGS.get(role, ())
        if choice and not _is_number(choice):
            names = (_heading(choice),)
        found = [name for name in names if name in headings]
        is_recognised |= bool(found)
        if _is_number(choice):
            columns[role] = int(choice) - 1
        elif found:
            columns[role] = headings.index(found[0])
        else:
            return None
    if not is_recognised or max(columns.values()) >= len(cells):
        return None
    return columns


def _is_number(column: str) -> bool:
    return column.isdecimal() and int(column) > 0


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())
