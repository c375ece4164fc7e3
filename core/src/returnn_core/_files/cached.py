"""Asking for local copies of files: the `CachedFile` marker, what a cache is, and a site's `cf` program."""

import dataclasses
import os
import shutil
import subprocess
from contextlib import AbstractContextManager
from typing import Protocol

from returnn_core._checking import is_checking
from returnn_core._files.text import FilePath
from returnn_core._logs import log

_CF_REPORT_SECONDS = 60


@dataclasses.dataclass(frozen=True)  # Not attrs: dm-tree takes attrs instances apart.
class CachedFile:
    """Marks a path or URL in a dataset dict. The dataset gets the path of a local copy instead."""

    filename: str


class Cache(Protocol):
    """Gives local copies. These methods are optional:

    - `hold_ahead(file, stop)`: like `hold`, for a file that is not needed yet. The context gives None if there is no
      room now, or soon after the `threading.Event` `stop` is set.
    - `size(file) -> int`: the bytes of the source, without copying it.
    - `with_options(options) -> Cache`: the cache with these options on top of the config's.
    """

    def hold(self, file: CachedFile) -> AbstractContextManager[str]:
        """A local path with the file's content, which stays valid until the context ends."""


def cf(filename: FilePath) -> str:
    """The local copy that the site's `cf` program makes. Without that program, or if it fails, the path itself."""
    source = os.fspath(filename)
    program = shutil.which("cf")
    if program is None or is_checking():
        return source
    try:
        copy = _run_cf(program, source)
    except OSError:
        copy = ""
    # Other programs are called `cf` too, so the answer has to look like a copy.
    if os.path.isfile(copy) and (not os.path.isfile(source) or os.path.getsize(copy) == os.path.getsize(source)):
        return copy
    log.warning("%s gave no copy of %s. Reading the original.", program, source)
    return source


def _run_cf(program: str, source: str) -> str:
    with subprocess.Popen([program, source], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        while True:
            try:
                output, _ = process.communicate(timeout=_CF_REPORT_SECONDS)
            except subprocess.TimeoutExpired:
                log.info("Still waiting for %s to copy %s.", program, source)
            else:
                return os.fsdecode(output).strip().rpartition("\n")[2] if process.returncode == 0 else ""
