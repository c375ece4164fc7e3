"""The files that commands read and write."""

import gzip
import os
import re
from collections.abc import Iterable
from pathlib import Path

from returnn_core import UserError
from returnn_core.kit import atomic_file

# A dict may follow comments, while a line of text may start with a brace.
_DICT_OPENING = re.compile(r"""(?:\s|#.*)*+\{(?:\s|#.*)*+(?:[uUbBrR]?['"]|\}|\d+\s*:|\Z)""")


def is_text_dict(head: str) -> bool:
    """Whether a file that starts like this is a dict from tag to text."""
    return bool(_DICT_OPENING.match(head))


def refuse_config_as_text(path: str, head: str) -> None:
    """Call it for a file that is no dict, as those may end in `.py` too."""
    if head.startswith("#!") or path.endswith((".config", ".py")):
        raise UserError(
            f"{path} looks like a config, as it does not start as a dict {{tag: text}}. "
            "Name its dataset with the texts, as in --dataset train."
        )


def check_output(path: str, sources: Iterable[str]) -> None:
    """Refuses, before the work is done, a file that cannot be written or that would replace one of `sources`."""
    if os.path.isdir(path):
        raise UserError(f"Cannot write {path}: it is a folder. Name a file.")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise UserError(f"Cannot write {path}: its folder does not exist. Make it, or name another file.")
    if any(os.path.realpath(source) == os.path.realpath(path) for source in sources):
        raise UserError(f"Cannot write {path}: the command reads it. Name another file.")


def write_file(path: str, content: bytes) -> None:
    """The file appears whole or not at all. It is gzipped if its name ends in `.gz`."""
    if path.endswith(".gz"):
        content = gzip.compress(content, mtime=0)
    try:
        with atomic_file(path) as temporary:
            Path(temporary).write_bytes(content)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Check the folder, or name another file.") from None
