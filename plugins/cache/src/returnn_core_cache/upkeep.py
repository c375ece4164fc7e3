"""Eviction by age, free space and `max_size`. No lock covers the whole cache, so nobody can stall it."""

import shutil
import time
from collections.abc import Iterable

import attrs

from returnn_core.kit import log
from returnn_core_cache.locks import LockFile
from returnn_core_cache.settings import Settings, format_size
from returnn_core_cache.store import Entry, Store

_SCAN_SECONDS = 600
_DAY = 86400


class NoRoomError(Exception):
    def __init__(self, message: str, *, contended: bool = False) -> None:
        super().__init__(message)
        self.contended = contended  # Others were claiming room at the same moment, and may have stepped back.


@attrs.define
class CleanupResult:
    freed: int = 0  # Bytes.
    removed: int = 0  # Files.
    abort_reason: str | None = None  # Why there was no scan.


class Upkeep:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._settings = store, settings
        self._rest_until = 0.0

    def after_hit(self) -> None:
        if time.monotonic() >= self._rest_until:
            self.tidy()

    def tidy(self, need: int = 0, *, force: bool = False) -> CleanupResult:
        """Scan if a limit is exceeded, or if no process has scanned lately."""
        entries = self._store.entries() if self._settings.max_size else None
        due = force or self._store.seconds_since_scan() >= _SCAN_SECONDS
        result = CleanupResult(abort_reason="the limits hold, and the last scan is recent")
        if due or self._excess(entries or ()) > 0 or self.free() < self._wanted_free(need):
            if entries is None:
                entries = self._store.entries()
            result = self._scan(entries, need)
        # With thousands of files, not every request can pay for a scan.
        self._rest_until = time.monotonic() + len(entries or ()) // 100 / 10
        return result

    def make_room(self, claimed: Entry) -> None:
        """Each process claims first and counts afterwards, so two of them never both take the last of the room."""
        resting = time.monotonic() < self._rest_until and self.free() >= claimed.size
        if resting and not (self._settings.max_size and self._excess(self._store.entries()) > 0):
            return
        self._require_room(claimed, evicting=True)
        self.tidy(claimed.size)
        self._require_room(claimed, evicting=False)

    def evict(self, entries: Iterable[Entry]) -> CleanupResult:
        """Remove those of the entries that are not in use."""
        result = CleanupResult()
        with self._store.open_locks() as locks:
            for entry in entries:
                self._evict(entry, locks, result)
        return result

    def evict_bytes(self, size: int) -> None:
        """Remove so many bytes of unused files, the least recently used first, whatever the disk has free."""
        result = CleanupResult()
        with self._store.open_locks() as locks:
            for entry in sorted(self._store.entries(), key=Entry.last_use):
                if result.freed >= size:
                    break
                self._evict(entry, locks, result)

    def free(self) -> int:
        return shutil.disk_usage(self._store.root).free

    def _wanted_free(self, need: int) -> float:
        share = self._settings.cleanup_disk_usage_wanted_free_ratio * shutil.disk_usage(self._store.root).total
        return max(self._settings.cleanup_disk_usage_wanted_multiplier * need, share)

    def _excess(self, entries: Iterable[Entry]) -> int:
        if self._settings.max_size:
            return sum(entry.size for entry in entries) - self._settings.max_size
        return 0

    def _require_room(self, claimed: Entry, *, evicting: bool) -> None:
        """With `evicting`, unused files count as room. A file that cannot fit must not empty the cache in vain."""
        max_size, free = self._settings.max_size, self.free()
        if not max_size and free >= claimed.size:
            return
        entries = self._store.entries()
        missing = max(self._excess(entries), claimed.size - free)
        used, contended = 0, False
        with self._store.open_locks() as locks:
            for entry in entries:
                if missing <= 0:
                    return
                if entry == claimed:
                    continue
                if locks.is_held_elsewhere(entry.use_byte):
                    used, contended = used + entry.size, contended or not entry.last_use()
                elif evicting:
                    missing -= entry.size
                else:
                    contended = True
        if missing > 0:
            limit = f", max_size is {format_size(max_size)}" if max_size else ""
            raise NoRoomError(
                f"it needs {format_size(claimed.size)}, files in use take {format_size(used)}{limit}, "
                f"and the disk has {format_size(free)} free",
                contended=contended,
            )

    def _scan(self, entries: list[Entry], need: int) -> CleanupResult:
        self._store.stamp_scan()
        settings, result, now = self._settings, CleanupResult(), time.time()
        excess, wanted_free = self._excess(entries), self._wanted_free(need)
        with self._store.open_locks() as locks:
            for last_use, _, entry in sorted((entry.last_use(), -entry.size, entry) for entry in entries):
                days, free = (now - last_use) / _DAY, self.free()
                old = not last_use or days > settings.cleanup_files_always_older_than_days
                unwanted = free < wanted_free and days > settings.cleanup_files_wanted_older_than_days
                if not (old or unwanted or free < need or result.freed < excess):
                    break
                self._evict(entry, locks, result)
        if result.removed:
            log.debug("File cache: removed %d files, %s.", result.removed, format_size(result.freed))
        return result

    def _evict(self, entry: Entry, locks: LockFile, result: CleanupResult) -> None:
        if not locks.try_lock(entry.use_byte):
            return
        try:
            if locks.is_current():
                entry.remove()
                result.freed, result.removed = result.freed + entry.size, result.removed + 1
        except OSError as error:
            log.warning("File cache: cannot remove %s (%s). Delete it by hand.", entry.path(), error)
        finally:
            locks.unlock(entry.use_byte)
