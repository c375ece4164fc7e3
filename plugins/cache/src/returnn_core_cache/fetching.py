"""One attempt to get one version of a source: pin it, then find it, wait for another copier, or copy it."""

import errno
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import BinaryIO

from returnn_core.kit import Progress, log, stage
from returnn_core_cache.locks import Pins
from returnn_core_cache.settings import Settings, format_size
from returnn_core_cache.sources import Source, SourceError, Version
from returnn_core_cache.store import Entry, Store, checksum
from returnn_core_cache.upkeep import Upkeep

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)

_POLL_SECONDS = 0.02
_FIRST_REPORT_SECONDS, _REPORT_SECONDS = 2, 30


class StoppedError(Exception):
    """The caller no longer wants the file."""


class StalledError(Exception):
    """Another process holds the lock and does not get on."""


class Fetcher:
    def __init__(self, store: Store, upkeep: Upkeep, settings: Settings) -> None:
        self._store, self._upkeep, self._settings = store, upkeep, settings
        self._pins = Pins(store.lock_path)

    def fetch(self, source: Source, version: Version, stop: threading.Event) -> tuple[str, Entry]:
        """The path of the copy, and its entry, which stays pinned until `release`."""
        # Copies with a checksum are entries of their own, so that one without is never replaced under its readers.
        entry = self._store.entry(source.identity, f"{version.mark} {self._settings.verify_checksums:d}", version.size)
        self._store.create()
        self._wait(lambda: self._pins.try_add(entry.use_byte), entry, source, stop)
        with ExitStack() as unless_done:
            unless_done.callback(self._pins.remove, entry.use_byte)
            if path := self._find(entry, source):
                self._upkeep.after_hit()
            else:
                with stage("copy"), self._store.open_locks() as locks:
                    self._wait(lambda: locks.try_lock(entry.copy_byte), entry, source, stop)
                    path = self._find(entry, source, report=True) or self._copy(entry, source, version, stop)
            unless_done.pop_all()
        return path, entry

    def fetch_unchecked(self, source: Source) -> tuple[str, Entry] | None:
        """The version that was used last, whatever the source holds now."""
        with suppress(OSError):
            for entry in sorted(self._store.entries(source.identity), key=Entry.last_use, reverse=True):
                if self._pins.try_add(entry.use_byte):
                    if path := self._find(entry, source):
                        return path, entry
                    self._pins.remove(entry.use_byte)
        return None

    def release(self, entry: Entry) -> None:
        entry.touch()
        self._pins.remove(entry.use_byte)

    def _find(self, entry: Entry, source: Source, *, report: bool = False) -> str | None:
        if not (info := entry.info()):
            return None
        path = entry.named(source.name, info["name"])
        if self._settings.verify_checksums and checksum(path) != info["sha256"]:
            if report:
                log.warning("File cache: the copy of %s fails its checksum. Copying it again.", source.label)
            return None
        entry.touch()
        return path

    def _wait(self, locked: Callable[[], bool], entry: Entry, source: Source, stop: threading.Event) -> None:
        """A lock is never broken: its holder may only be suspended. The limit counts from the holder's last write."""
        progressed = time.monotonic()
        copier, next_report = None, progressed + min(_FIRST_REPORT_SECONDS, self._settings.max_wait_seconds)
        can_give_up = source.path is not None or self._settings.strict
        while not locked():
            now = time.monotonic()
            before, copier = copier, entry.copier()
            if copier != before:
                progressed = now
            holder = f"process {copier[0]}" if copier else "another process"
            if now >= next_report:
                log.info("File cache: waiting for %s, which is working on %s.", holder, source.label)
                next_report = now + _REPORT_SECONDS
            if can_give_up and now - progressed > self._settings.max_wait_seconds:
                raise StalledError(f"{holder} has locked it and made no progress for {now - progressed:.0f} s")
            if stop.wait(_POLL_SECONDS):
                raise StoppedError

    def _copy(self, entry: Entry, source: Source, version: Version, stop: threading.Event) -> str:
        try:
            partial = entry.claim()
            self._upkeep.evict(other for other in self._store.entries(source.identity) if other != entry)
            self._upkeep.make_room(entry)
            log.info("File cache: copying %s (%s).", source.label, format_size(version.size))
            with open(partial, "xb") as target, Progress(f"Copying {source.name}", version.size, "B") as progress:
                _reserve(target, version.size)
                copied = 0
                for size in source.copy(target):
                    if stop.is_set():
                        raise StoppedError
                    copied += size
                    if copied > version.size:
                        break
                    progress.update(copied)
            if source.version() != version:
                raise SourceError("it changed while it was being copied")
            if copied != version.size:
                raise SourceError(f"it gave {copied} bytes, not {version.size}")
            sha256 = checksum(partial) if self._settings.verify_checksums else None
            entry.publish(partial, source.name, source.label, sha256)
        except BaseException as error:
            with suppress(OSError):
                entry.remove()
                if isinstance(error, OSError) and error.errno == errno.EDQUOT:  # A quota does not show as a full disk.
                    self._upkeep.evict_bytes(version.size)
            raise
        entry.touch()
        return entry.path("data", source.name)


def _reserve(target: BinaryIO, size: int) -> None:
    """Best effort: take the space now, so that others see it as taken and a full disk shows before the copy."""
    try:
        if size and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(target.fileno(), 0, size)
    except OSError as error:
        if error.errno in DISK_FULL:
            raise
