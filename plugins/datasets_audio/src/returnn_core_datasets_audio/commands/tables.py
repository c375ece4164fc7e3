"""Reads the rows of a CSV or TSV file as spreadsheets and scripts save it."""

import csv
import io
import re
from typing import NamedTuple

from returnn_core import UserError
from returnn_core.kit import decode_text, read_bytes

DELIMITERS = "\t;|,"  # The likelier one is to occur in a text, the later it is tried.


class Row(NamedTuple):
    line: int
    cells: list[str]  # Without surrounding spaces. The last one is not empty.


def read_table_text(path: str, encoding: str | None) -> str:
    content = read_bytes(path)
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{path} is a workbook. Save the sheet as CSV, in UTF-8.")
    if encoding:
        try:
            content = content.decode(encoding).encode()
        except (LookupError, UnicodeError) as error:
            raise UserError(f"Cannot read {path} as {encoding}: {error}. Check --encoding.") from None
    try:
        text = decode_text(content, path)
    except UserError as error:
        raise UserError(f"{error} Or name its encoding, as in: --encoding cp1252") from None
    return re.sub("(?m)^\ufeff", "", text).removesuffix("\x1a")


def split_rows(text: str, delimiter: str, path: str) -> list[Row]:
    """The rows that are not empty. Errors cite `path`."""
    try:
        return _rows(_without_padding(text, delimiter), delimiter, csv.QUOTE_MINIMAL, path)
    except UserError:
        if delimiter in ",;":
            raise
        # Scripts write tabs and bars without any quoting, so a quotation mark there belongs to the text.
        return _rows(text, delimiter, csv.QUOTE_NONE, path)


def split_line(line: str, delimiter: str) -> list[str]:
    """Roughly, for looking at the top of a file before its delimiter is known."""
    return [cell.strip().strip('"').strip() for cell in line.split(delimiter)]


def _without_padding(text: str, delimiter: str) -> str:
    """The csv module takes spaces after a closing quote for an error."""
    mark = re.escape(delimiter)
    return re.sub(rf'(?m)(?:^|(?<={mark})) *+("(?:[^"]++|"")*+") *+(?={mark}|$)', r"\1", text)


def _rows(text: str, delimiter: str, quoting: int, path: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, strict=True)  # type: ignore[arg-type]
    rows: list[Row] = []
    line = 1
    try:
        for cells in reader:
            # Two stray quotation marks would swallow the rows between them.
            if any(re.search(rf"\n\S*{re.escape(delimiter)}(?! )", cell) for cell in cells):
                raise csv.Error("a quoted cell runs on into the next row")
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: {error}. Put the whole cell in quotation marks, and double those inside it."
        ) from None
    return rows
