"""Files that list sequence tags, or give a length for each."""

import math
import os

from returnn_core._errors import UserError
from returnn_core._files.literal import read_literal
from returnn_core._files.pickles import is_pickle, read_pickle
from returnn_core._files.text import FilePath, read_text, require_file


def read_tag_list(path: FilePath) -> list[str]:
    """One tag per line, or a pickled list if named `*.pkl`. Blank lines and surrounding spaces do not count."""
    if is_pickle(require_file(path)):
        tags = read_pickle(path)
        if not isinstance(tags, list | tuple) or not all(isinstance(tag, str) for tag in tags):
            raise UserError(f"{os.fspath(path)} does not hold a list of strings. Pickle a plain list of tags.")
    else:
        # Joining files with `cat` leaves byte order marks at the starts of inner lines.
        lines = [line.strip(" \t\xa0\ufeff") for line in read_text(path).split("\n")]
        tags = [line for line in lines if line]
    if not tags:
        raise UserError(f"{os.fspath(path)} lists no tags. Fill it, or remove the option that names it.")
    return list(tags)


def read_tag_lengths(path: FilePath) -> dict[str, int | float]:
    """A dict literal from tag to length."""
    lengths = read_literal(path)
    if not isinstance(lengths, dict):
        raise UserError(f"{os.fspath(path)} does not hold a dict. Write it as {{'tag': length, ...}}.")
    for tag, length in lengths.items():
        if type(length) not in (int, float) or not 0 <= length < math.inf:
            raise UserError(f"{os.fspath(path)}: the length of {tag!r} is {length!r}. Use a number that is 0 or more.")
    return lengths
