"""Files that appear under their name whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from returnn_core._files.text import FilePath


def sync_path(path: FilePath) -> None:
    """Wait until a file's content, or a directory's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish_file(temporary: FilePath, path: FilePath) -> None:
    """Give a finished file its name, in a way that survives a power cut."""
    sync_path(temporary)
    os.replace(temporary, path)
    with suppress(OSError):  # Some network file systems cannot sync a directory.
        sync_path(os.path.dirname(path) or ".")


@contextmanager
def atomic_file(path: FilePath, suffix: str = ".tmp_write") -> Iterator[str]:
    """Yield a temporary name to write to. It becomes `path` if the block succeeds, and is removed otherwise."""
    temporary = os.fspath(path) + suffix
    try:
        yield temporary
        publish_file(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
