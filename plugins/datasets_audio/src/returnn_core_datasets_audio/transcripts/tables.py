"""Reads the rows of a CSV or TSV file as spreadsheets and scripts save it."""

import csv
import io
import re
from typing import NamedTuple

from returnn_core import UserError
from returnn_core.kit import decode_text, read_bytes

_WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")
_RARE_IN_TEXT = "\t|"  # Scripts write tables with these delimiters without any quoting.
_QUOTING_REMEDY = "Put the whole cell in quotation marks, and double those inside it."


class TableRow(NamedTuple):
    line: int
    cells: list[str]  # Without surrounding spaces. The last one is not empty.


def read_table_text(path: str, encoding: str | None, option: str) -> str:
    """`option` is how the user would name another encoding."""
    content = read_bytes(path)
    if content.startswith(_WORKBOOKS):
        raise UserError(f"{path} is a workbook. Save the sheet as CSV, in UTF-8.")
    if encoding:
        try:
            content = content.decode(encoding).encode()
        except (LookupError, UnicodeError) as error:
            raise UserError(f"Cannot read {path} as {encoding}: {error}. Check {option}.") from None
    try:
        text = decode_text(content, path)
    except UserError as error:
        raise UserError(f"{error} Or name its encoding, as in: {option} cp1252") from None
    # Joining files leaves their byte order marks at the start of lines, and on Windows a Ctrl-Z at the end.
    return text.replace("\n\ufeff", "\n").removesuffix("\x1a")


def split_line(line: str, delimiter: str) -> list[str]:
    """The cells of one line, to see whether the delimiter fits."""
    cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def split_rows(text: str, delimiter: str, path: str) -> list[TableRow]:
    """The rows that are not empty. Errors cite `path`."""
    stray = _line_of_stray_quote(text, delimiter)
    if stray and delimiter not in _RARE_IN_TEXT:
        raise UserError(f"{path}, line {stray}: a quotation mark opens a cell but does not end it. {_QUOTING_REMEDY}")
    quoting = csv.QUOTE_NONE if stray else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, skipinitialspace=True)  # type: ignore[arg-type]
    rows = []
    line = 1
    try:
        for padded in reader:
            cells = [cell.strip() for cell in padded]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(TableRow(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Is this a table of transcripts?") from None
    return rows


def _line_of_stray_quote(text: str, delimiter: str) -> int | None:
    """Of the first quotation mark that opens a cell against the rules of CSV. The csv module would drop it."""
    mark = re.escape(delimiter)
    # A tab or bar on a cell's second line is the next row: one sentence opened a quotation, and a later one closed it.
    barred = mark if delimiter in _RARE_IN_TEXT else ""
    quoted = rf'(?:[^"\n]++|"")*+(?:\n(?:[^"{barred}]++|"")*+)?" *+(?={mark}|$)'
    for match in re.finditer(rf'(?m)(?:^|(?<={mark})) *+"({quoted})?', text):
        if not match[1]:
            return text.count("\n", 0, match.start()) + 1
    return None
