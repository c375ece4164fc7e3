"""A file cache on local disk, shared by processes."""

from typing import TYPE_CHECKING

from returnn_core.kit import lazy_exports

if TYPE_CHECKING:
    from returnn_core_cache.file_cache import FileCache, get_instance

__all__ = ["FileCache", "get_instance"]

__getattr__ = lazy_exports(__name__, {"FileCache": "file_cache", "get_instance": "file_cache"})
