"""Tables of recordings and their transcripts, as the source of a command's texts."""

import argparse
import os
import re
from collections.abc import Iterator, Sequence

from returnn_core import UserError
from returnn_core.kit import start_config
from returnn_core_datasets_text.commands.datasets import read_dataset

# The options of AudioFilesDataset that say how to read a table. Each is also a flag.
_LAYOUT = {
    "file_column": ("COLUMN", "the heading or the number of the column with the file names"),
    "text_column": ("COLUMN", "likewise, of the column with the texts"),
    "tag_column": ("COLUMN", "likewise, of a column with tags"),
    "encoding": ("NAME", "for a table that is not Unicode, such as cp1252"),
}
_AUDIO_CELL = re.compile(r"""\.(?:wav|flac|ogg|opus|mp3|sph)"?\s*(?:[\t;,|]|$)""", re.IGNORECASE)
_LINES_JUDGED = 100


def add_table_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("tables", "With any of these, a file is read as a table whatever its ending.")
    group.add_argument("--recordings", metavar="FOLDER", help="where the audio files are (default: beside the table)")
    for name, (metavar, meaning) in _LAYOUT.items():
        group.add_argument(_flag(name), metavar=metavar, help=meaning)


def has_table_flags(options: argparse.Namespace) -> bool:
    return any(getattr(options, name) for name in ("recordings", *_LAYOUT))


def refuse_table_flags(options: argparse.Namespace, dataset: str) -> None:
    if has_table_flags(options):
        raise UserError(f"{dataset} is read as a dataset, which has its own options. Remove the flags for tables.")


def has_table_ending(path: str) -> bool:
    return path.lower().endswith((".csv", ".tsv"))


def table_texts(
    path: str, options: argparse.Namespace, overrides: Sequence[tuple[str, str]]
) -> Iterator[tuple[str, str]]:
    """The tags and texts that a dataset with this table has, so that they match those of a forward task."""
    start_config([], overrides)
    folder = options.recordings or os.path.dirname(path) or "."
    layout = {name: getattr(options, name) for name in _LAYOUT}
    spec = {"class": "AudioFilesDataset", "path": folder, "transcripts": path, "targets": None, **layout}
    try:
        yield from read_dataset(spec, path, options.key)
    except UserError as error:
        hints = [
            f"This command spells {name} as {_flag(name)}." for name in _LAYOUT if re.search(rf"\b{name}\b", str(error))
        ]
        if not hints and not options.recordings and os.path.isfile(path):
            hints = ["If the table's audio files are in a folder of their own, name it with --recordings."]
        raise UserError("\n".join([str(error), *hints])) from None


def refuse_spreadsheet_or_folder(path: str) -> None:
    """Both are natural guesses for where the texts are."""
    if path.lower().endswith((".xlsx", ".xls", ".ods")):
        raise UserError(f"{path} is a spreadsheet. Save it as CSV UTF-8, and name that file.")
    if os.path.isdir(path):
        raise UserError(f"{path} is a folder. Name the file with its texts, such as a table of transcripts.")


def refuse_table_as_text(path: str, head: str) -> None:
    """Excel saves a table with tabs as *.txt. Its file names must not count as text."""
    lines = head.strip().splitlines()[:_LINES_JUDGED]
    if lines and sum(bool(_AUDIO_CELL.search(line)) for line in lines) * 2 >= len(lines):
        raise UserError(f"{path} looks like a table of audio files. To read it as one, add --recordings FOLDER.")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
