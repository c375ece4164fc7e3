"""The files that commands read and write."""

import gzip
import re
from pathlib import Path

from returnn_core import UserError
from returnn_core.kit import atomic_file

# A dict may follow comments, while a line of text may start with a brace.
_DICT_OPENING = re.compile(r"""(?:\s|#.*)*+\{(?:\s|#.*)*+(?:[uUbBrR]?['"]|\}|\d+\s*:|\Z)""")


def is_text_dict(head: str) -> bool:
    """Whether a file that starts like this is a dict from tag to text."""
    return bool(_DICT_OPENING.match(head))


def write_file(path: str, content: bytes) -> None:
    """The file appears whole or not at all. It is gzipped if its name ends in `.gz`."""
    if path.endswith(".gz"):
        content = gzip.compress(content, mtime=0)
    try:
        with atomic_file(path) as temporary:
            Path(temporary).write_bytes(content)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Check the folder, or name another file.") from None
