"""A file cache on local disk, shared by processes."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from returnn_core_cache.file_cache import FileCache, get_instance

__all__ = ["FileCache", "get_instance"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from returnn_core_cache import file_cache

    return getattr(file_cache, name)
