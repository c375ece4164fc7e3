"""Vocabulary files: a pickled dict, a dict literal, or one label per line."""

import re
import reprlib
from typing import Any

from returnn_core._errors import UserError
from returnn_core._files.literal import parse_literal
from returnn_core._files.pickles import is_pickle, read_pickle
from returnn_core._files.text import FilePath, read_text, require_file

MAX_VOCAB_BYTES = 256 << 20  # Room for more than ten million labels.


def read_vocab_file(path: FilePath) -> dict[str, int]:
    """The id of each label. The ids cover 0 to n-1; several labels may share one."""
    name = require_file(path)
    if is_pickle(name):
        return check_ids(read_pickle(name, MAX_VOCAB_BYTES), name)
    text = read_text(name, MAX_VOCAB_BYTES)
    if re.match(r"\s*\{", text):
        return check_ids(parse_literal(text, name), name, text)
    return check_ids(_ids_from_lines(text.split("\n"), name), name)


def _ids_from_lines(lines: list[str], name: str) -> dict[str, int]:
    labels = [line.strip(" \t") for line in lines]
    # Among characters, a line with one space is the space character. Among words it is a blank line.
    if " " in lines and _mostly_characters(labels):
        labels[lines.index(" ")] = " "
    while labels and not labels[-1]:
        labels.pop()
    ids: dict[str, int] = {}
    for index, label in enumerate(labels):
        if not label:
            raise UserError(
                f"{name}, line {index + 1}: a blank line would shift the ids of all later labels. Remove it."
            )
        if ids.setdefault(label, index) != index:
            raise UserError(f"{name}, line {index + 1}: {label!r} is already on line {ids[label] + 1}. Remove one.")
    return ids


def _mostly_characters(labels: list[str]) -> bool:
    ordinary = [label for label in labels if label and not re.fullmatch(r"\[.+\]|<.+>|UNK", label)]
    return 2 * sum(len(label) == 1 for label in ordinary) > len(ordinary)


def check_ids(ids: Any, name: str, text: str = "") -> dict[str, int]:
    if not isinstance(ids, dict) or not ids:
        raise UserError(f"{name} holds no labels. Write one label per line, or a dict {{'label': id, ...}}.")
    for label, index in ids.items():
        if not isinstance(label, str) or type(index) is not int or index < 0:
            found = f"{reprlib.repr(label)}: {reprlib.repr(index)}"
            raise UserError(f"{_place(name, text, label)}: found {found}. Map each label to a whole number.")
    used = set(ids.values())
    gap = next((index for index in range(len(used)) if index not in used), None)
    if gap is not None:
        after = min((label for label in ids if ids[label] > gap), key=ids.__getitem__)
        raise UserError(
            f"{_place(name, text, after)}: {after!r} has the id {ids[after]}, but no label has the id {gap}. "
            "Number the labels from 0 without gaps."
        )
    return ids


def _place(name: str, text: str, label: object) -> str:
    match = re.search(rf"""(['"]){re.escape(label)}\1\s*:""", text) if isinstance(label, str) else None
    line = text.count("\n", 0, match.start()) + 1 if match else 0
    return f"{name}, line {line}" if line else name
