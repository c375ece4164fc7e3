"""`FileCache`: retries, falling back to the source, and counting who holds which copy."""

import os
import random
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from returnn_core import CachedFile, Config, UserError, get_global_config
from returnn_core.kit import FilePath, check_options, log, replace_cached_files
from returnn_core_cache.fetching import DISK_FULL, Fetcher, StalledError, StoppedError
from returnn_core_cache.settings import Settings, config_options, environment_options, format_size
from returnn_core_cache.sources import Source, SourceError, source_of
from returnn_core_cache.store import Entry, Store
from returnn_core_cache.upkeep import CleanupResult, NoRoomError, Upkeep

T = TypeVar("T")

_MAX_PAUSE_SECONDS = 60
_jitter = random.SystemRandom()  # Leaves the global generator to the user.


class FileCache:
    """Local copies of paths and URLs, shared by all of a user's processes. docs/cache.md lists the options."""

    def __init__(self, **options: Any) -> None:
        check_options(Settings, options, "The file cache")
        self._options, self._settings = options, Settings(**options)
        self._store = Store(self._settings.cache_directory)
        self._upkeep = Upkeep(self._store, self._settings)
        self._fetcher = Fetcher(self._store, self._upkeep, self._settings)
        self._held: dict[str, list[Entry]] = {}

    @property
    def cache_directory(self) -> str:
        return self._settings.cache_directory

    def get_file(self, src_filename: FilePath) -> str:
        """A local path with the source's content, in use until `release_files`. Without room, that is the source."""
        return self._get(src_filename, None)

    def release_files(self, filenames: FilePath | Iterable[FilePath]) -> None:
        """Undo one `get_file` for each of these local paths."""
        if isinstance(filenames, str | os.PathLike):
            filenames = [filenames]
        for path in filenames:
            with suppress(LookupError):  # A source that was handed out in place of a copy.
                self._fetcher.release(self._held[os.fspath(path)].pop())

    def handle_cached_files_in_config(self, config: Any) -> tuple[Any, list[str]]:
        """`config` with a local path for each `CachedFile`, and those paths, to be released later."""
        paths: list[str] = []

        def local_path(file: CachedFile) -> str:
            paths.append(self.get_file(file.filename))
            return paths[-1]

        with ExitStack() as unless_done:
            unless_done.callback(self.release_files, paths)
            resolved = replace_cached_files(config, local_path)
            unless_done.pop_all()
        return resolved, paths

    def cleanup(self, need_at_least_free_space_size: int = 0) -> CleanupResult:
        """Evict what the limits call for, and as much more as it takes to have so many bytes free on the disk."""
        need = need_at_least_free_space_size
        try:
            self._store.create()
            result, free = self._upkeep.tidy(need), self._upkeep.free()
        except OSError as error:
            raise UserError(f"Cannot clean the cache in {self.cache_directory}: {error}. Check that path.") from None
        if free < need:
            raise UserError(
                f"The disk of {self.cache_directory} has {format_size(free)} free after cleaning the cache, "
                f"not {format_size(need)}. Free some space, or choose another cache_directory."
            )
        return result

    @contextmanager
    def hold(self, file: CachedFile) -> Iterator[str]:
        path = self.get_file(file.filename)
        try:
            yield path
        finally:
            self.release_files(path)

    @contextmanager
    def hold_ahead(self, file: CachedFile, stop: threading.Event) -> Iterator[str | None]:
        """Like `hold`, but gives None if there is no room now, or once `stop` is set."""
        path = None
        with suppress(StoppedError, NoRoomError):
            path = self._get(file.filename, stop)
        try:
            yield path
        finally:
            if path:
                self.release_files(path)

    def size(self, file: CachedFile) -> int:
        """The bytes of the source, without copying it."""
        source = source_of(file.filename, self._settings.storage_options)
        try:
            return self._retrying(source.version, source, threading.Event()).size
        except SourceError as error:
            with suppress(OSError):
                if self._settings.allow_unchecked and (known := self._store.entries(source.identity)):
                    return max(known, key=Entry.last_use).size
            raise source.failure(error) from None

    def with_options(self, options: Mapping[str, Any]) -> "FileCache":
        return _shared({**self._options, **options})

    def __repr__(self) -> str:
        return f"<FileCache in {self.cache_directory}>"

    def _get(self, filename: FilePath, ahead: threading.Event | None) -> str:
        source, stop = source_of(filename, self._settings.storage_options), ahead or threading.Event()
        try:
            path, entry = self._retrying(lambda: self._fetcher.fetch(source, source.version(), stop), source, stop)
        except SourceError as error:
            unchecked = self._fetcher.fetch_unchecked(source) if self._settings.allow_unchecked else None
            if unchecked is None:
                raise source.failure(error) from None
            log.warning("Cannot reach %s (%s). Using an earlier copy, which may be out of date.", source.label, error)
            path, entry = unchecked
        except (NoRoomError, StalledError, OSError) as error:
            if ahead and isinstance(error, NoRoomError):
                raise
            return self._fall_back(source, error)
        self._held.setdefault(path, []).append(entry)
        return path

    def _retrying(self, attempt: Callable[[], T], source: Source, stop: threading.Event) -> T:
        pause = self._settings.retry_pause_seconds
        for _ in range(self._settings.num_tries - 1):
            try:
                return attempt()
            except NoRoomError as error:
                if not error.contended:
                    raise
                stop.wait(_jitter.uniform(0, 0.05))
            except (SourceError, OSError) as error:
                if isinstance(error, OSError):
                    if error.errno not in DISK_FULL:
                        raise
                    self._upkeep.tidy(1)  # Without a free block, not even the next claim can be made.
                log.info("File cache: trying %s again in %g s (%s).", source.label, pause, error)
                stop.wait(pause)
                pause = min(2 * pause, _MAX_PAUSE_SECONDS)
            if stop.is_set():
                raise StoppedError
        return attempt()

    def _fall_back(self, source: Source, error: Exception) -> str:
        problem = f"Cannot cache {source.label} in {self.cache_directory}: {error}."
        remedy = "Choose another cache_directory."
        if isinstance(error, StalledError):
            remedy = "Resume or end that process."
        elif isinstance(error, NoRoomError):
            remedy = "Give the cache more room, or use fewer files at a time."
        if self._settings.strict or source.path is None:
            raise UserError(f"{problem} {remedy}") from None
        log.warning("%s Reading the source instead. %s", problem, remedy)
        return source.path


def get_instance(config: Config | None = None) -> FileCache:
    """The process's cache for the `file_cache_opts` of `config`, by default the global one, and the environment."""
    return _shared(config_options(config or get_global_config(return_empty_if_none=True)))


_instances: list[FileCache] = []


def _shared(options: Mapping[str, Any]) -> FileCache:
    new = FileCache(**{**options, **environment_options()})
    if not any(cache._settings == new._settings for cache in _instances):
        _instances.append(new)
    return next(cache for cache in _instances if cache._settings == new._settings)  # Racing threads get the same.
