"""Bundles: text files that list archives."""

import os

from returnn_core import UserError
from returnn_core.kit import FilePath, error_context, require_file, try_each
from returnn_core_datasets_rasr.lines import read_lines

_MAX_BUNDLE_BYTES = 64 << 20


def is_bundle(path: FilePath) -> bool:
    """Whether the name is that of a bundle, and not of an archive."""
    return os.fspath(path).endswith(".bundle")


def read_bundle(path: FilePath) -> list[str]:
    """The paths of the archives that a bundle lists. Relative ones start at its folder. One error names all missing."""

    def existing(listed: tuple[int, str]) -> str:
        line, archive = listed
        with error_context(f"{os.fspath(path)}, line {line}"):
            return require_file(archive)

    return try_each(existing, listed_archives(path, os.path.dirname(path)), "archives are missing")


def listed_archives(path: FilePath, folder: str) -> list[tuple[int, str]]:
    """Each archive with its line number. `folder` is where relative names start, and may be a URL."""
    listed = []
    for number, line in enumerate(read_lines(path, _MAX_BUNDLE_BYTES), 1):
        names = line.split()
        # RASR splits at any white space, while RETURNN takes a line for one path, which may have blanks.
        if len(names) > 1 and os.path.exists(os.path.join(folder, line)):
            names = [line]
        listed += [(number, name if "://" in name else os.path.join(folder, name)) for name in names]
    if not listed:
        raise UserError(f"{os.fspath(path)} lists no archives. Write one path on each line.")
    return listed
