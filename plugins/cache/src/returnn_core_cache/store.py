"""The cache's folder and its entries. docs/cache.md describes the format."""

import errno
import functools
import hashlib
import json
import os
import re
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from returnn_core_cache.locks import LockFile

FORMAT_VERSION = 1

_ENTRY_NAME = re.compile(r"[0-9a-f]{32}-[0-9a-f]{16}-[0-9]{1,19}")
_PARTIAL = "partial-"


def _digest(text: str, size: int) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=size).hexdigest()


@functools.cache
def _boot_id() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def _is_folder(path: str) -> bool:
    """A real one, not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def _remove(path: str) -> None:
    """Links are removed, never followed."""
    with suppress(FileNotFoundError):
        if _is_folder(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def checksum(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Entry(NamedTuple):
    """One version of one source. Its folder claims the room from before the first byte until after the last is gone."""

    root: str
    name: str  # SOURCE-VERSION-SIZE, so that one listing tells the size of the whole cache.

    @property
    def size(self) -> int:
        return int(self.name[50:])

    @property
    def use_byte(self) -> int:
        """Locked shared by everyone who reads or makes the copy, and exclusively to evict it."""
        return int(_digest(self.name, 7), 16) * 2

    @property
    def copy_byte(self) -> int:
        return self.use_byte + 1

    def path(self, *parts: str) -> str:
        return os.path.join(self.root, self.name, *parts)

    def info(self) -> dict[str, Any] | None:
        """What was recorded with the finished copy. None unless that copy is there and whole."""
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            if _is_folder(self.path()) and _is_folder(self.path("data")):
                with open(self.path("info.json"), "rb") as file:
                    info = json.loads(file.read(1 << 16))
                copy = os.lstat(self.path("data", info["name"]))
                whole = stat.S_ISREG(copy.st_mode) and copy.st_size == self.size
                # Copies are not synced, which would take longer than making them, so none is trusted after a restart.
                if whole and info["boot"] == _boot_id() and "/" not in info["name"]:
                    return {key: info[key] for key in ("name", "source", "sha256")}
        return None

    def last_use(self) -> float:
        """0 for an entry that was never finished."""
        try:
            return os.lstat(self.path("info.json")).st_mtime
        except OSError:
            return 0

    def touch(self) -> None:
        with suppress(OSError):
            os.utime(self.path("info.json"), ns=(time.time_ns(),) * 2, follow_symlinks=False)

    def claim(self) -> str:
        """Start afresh, and return the path to copy to."""
        self.remove()
        os.mkdir(self.path())
        os.mkdir(self.path("data"))
        return self.path(f"{_PARTIAL}{os.getpid()}")

    def publish(self, partial: str, name: str, source: str, sha256: str | None) -> None:
        os.replace(partial, self.path("data", name))
        info = {"source": source, "name": name, "sha256": sha256, "boot": _boot_id()}
        Path(partial).write_text(json.dumps(info), encoding="ascii")
        os.replace(partial, self.path("info.json"))

    def named(self, name: str, stored_name: str) -> str:
        """The copy under this base name. Links may give one source several."""
        path, stored = self.path("data", name), self.path("data", stored_name)
        with suppress(FileExistsError):
            if name != stored_name:
                os.link(stored, path)
        return path

    def copier(self) -> tuple[str, int] | None:
        """The id of the process that is copying, and the time of its last write."""
        with suppress(OSError):
            for name in os.listdir(self.path()):
                if name.startswith(_PARTIAL):
                    return name.removeprefix(_PARTIAL), os.lstat(self.path(name)).st_mtime_ns
        return None

    def remove(self) -> None:
        _remove(self.path())


class Store:
    def __init__(self, cache_directory: str) -> None:
        self.root = os.path.join(cache_directory, f"returnn-core-v{FORMAT_VERSION}-{os.getuid()}")
        self.lock_path = os.path.join(self.root, "locks")
        self._stamp_path = os.path.join(self.root, "last-scan")

    def create(self) -> None:
        os.makedirs(self.root, 0o700, exist_ok=True)
        self.check()

    def check(self) -> bool:
        """Whether the folder exists. Raises OSError if somebody else has put something in its place."""
        try:
            found = os.lstat(self.root)
        except FileNotFoundError:
            return False
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
            raise OSError(errno.EPERM, "Not a directory that belongs to this user", self.root)
        return True

    def open_locks(self) -> LockFile:
        return LockFile(self.lock_path)

    def entry(self, identity: str, version: str, size: int) -> Entry:
        # Machines that share the directory get entries of their own, as neither trusts the other's unsynced copy.
        return Entry(self.root, f"{_digest(identity, 16)}-{_digest(version + _boot_id(), 8)}-{size}")

    def entries(self, identity: str | None = None) -> list[Entry]:
        """All entries, or the versions of one source. Whatever else lies in the folder is not ours."""
        prefix = "" if identity is None else _digest(identity, 16)
        names = os.listdir(self.root) if self.check() else []
        return [Entry(self.root, name) for name in names if name.startswith(prefix) and _ENTRY_NAME.fullmatch(name)]

    def seconds_since_scan(self) -> float:
        try:
            return abs(time.time() - os.lstat(self._stamp_path).st_mtime)  # The clock may have been set back.
        except FileNotFoundError:
            return float("inf")

    def stamp_scan(self) -> None:
        with suppress(OSError):  # A full disk must not stop the scan that would free it.
            os.close(os.open(self._stamp_path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))
            os.utime(self._stamp_path)
