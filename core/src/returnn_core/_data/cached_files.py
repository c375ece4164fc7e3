"""The dataset rewriter that turns `CachedFile` markers into local paths."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, ClassVar

from returnn_core._checking import DownloadLimitError, download_limit, is_checking
from returnn_core._config.config import get_global_config
from returnn_core._errors import UserError, examples
from returnn_core._files.cached import Cache, CachedFile
from returnn_core._logs import log
from returnn_core._plugins.install_hints import install_hint
from returnn_core._plugins.registry import get_registry

_Hold = Callable[[CachedFile], AbstractContextManager[str]]
_hold_override: ContextVar[_Hold | None] = ContextVar("hold_override", default=None)


@contextmanager
def holding_files_with(hold: _Hold | None) -> Iterator[None]:
    """Datasets that this thread opens within the block get their files from `hold`, in place of the cache's."""
    token = _hold_override.set(hold)
    try:
        yield
    finally:
        _hold_override.reset(token)


def resolve_cached_files(spec: dict[str, Any], resources: ExitStack) -> dict[str, Any]:
    def local_path(file: CachedFile) -> str:
        if hold := _hold_override.get():
            return resources.enter_context(hold(file))
        if cache := active_cache():
            return resources.enter_context(cache.hold(file))
        if "://" in str(file.filename):
            raise UserError(f"Reading {file.filename} needs {install_hint('cache')}")
        _say_once_that_nothing_is_cached()
        return os.fspath(file.filename)

    resolved: dict[str, Any] = replace_cached_files(spec, local_path)
    return resolved


def replace_cached_files(node: Any, replace: Callable[[CachedFile], Any]) -> Any:
    """`node` with each marker replaced, at any depth. Parts without a marker are not copied.

    Not dm-tree: it sorts dict keys, which fails on ranges such as `(1, None)`, and takes users' objects apart.
    """
    if isinstance(node, CachedFile):
        return replace(node)
    if not isinstance(node, dict | list | tuple):
        return node
    old = list(node.values() if isinstance(node, dict) else node)
    new = [replace_cached_files(item, replace) for item in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return node
    if isinstance(node, dict):
        return dict(zip(node, new, strict=True))
    return getattr(node, "_make", type(node))(new)


def active_cache() -> Cache | None:
    """The cache that the config asks for, or the only one installed, if any."""
    names = get_registry().names("caches")
    chosen = get_global_config(return_empty_if_none=True).value("file_cache", None)
    if not chosen and len(names) > 1:
        raise UserError(f"Several caches are installed: {examples(names)}. Name one in the config key 'file_cache'.")
    if not chosen and not names:
        return None
    cache: Cache = get_registry().load("caches", chosen or names[0])()
    return _SparingCache(cache) if is_checking() else cache


class _SparingCache:
    """What a check gets: paths are read in place, and URLs are downloaded up to a limit."""

    _downloads: ClassVar[dict[str, int]] = {}

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def hold(self, file: CachedFile) -> AbstractContextManager[str]:
        if "://" not in (name := os.fspath(file.filename)):
            return nullcontext(name)
        if hasattr(self._cache, "size"):
            size = self._cache.size(file)
            if sum((self._downloads | {name: size}).values()) > download_limit():
                raise DownloadLimitError
            self._downloads[name] = size
        return self._cache.hold(file)  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        if name not in ("size", "with_options"):
            raise AttributeError(name)
        method = getattr(self._cache, name)
        return method if name == "size" else lambda options: _SparingCache(method(options))


@functools.cache
def _say_once_that_nothing_is_cached() -> None:
    log.warning("Reading each CachedFile from its source. Local copies need %s", install_hint("cache"))
