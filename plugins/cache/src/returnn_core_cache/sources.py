"""Where files come from: paths, and URLs through fsspec."""

import errno
import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

from returnn_core import UserError
from returnn_core.kit import FilePath, install_hint, require_file

_BLOCK_BYTES = 8 << 20
_MAX_NAME_BYTES = 255
_QUOTED_URL = re.compile(r"(?:[\w.~:/?@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})+", re.ASCII)
_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}
# What the various fsspec back ends call the marks of a file's version.
_VERSION_FIELDS = ("etag", "last-modified", "lastmodified", "last_modified", "mtime", "generation", "content-md5")


class SourceError(Exception):
    """The source did not answer, or not with one whole version. Another try may succeed."""


class Version(NamedTuple):
    size: int
    mark: str  # Changes whenever the content does.


class Source(ABC):
    identity: str  # The same for all spellings of one source.
    label: str  # For messages and metadata, so without secrets.
    name: str
    path: str | None = None  # Where it can be read without a copy.

    @abstractmethod
    def version(self) -> Version: ...

    @abstractmethod
    def copy(self, target: BinaryIO) -> Iterator[int]:
        """Write the content block by block, and yield the size of each."""

    @abstractmethod
    def failure(self, error: SourceError) -> UserError: ...


def source_of(filename: FilePath, storage_options: Mapping[str, Mapping[str, Any]]) -> Source:
    name = os.fspath(filename) if isinstance(filename, str | os.PathLike) else None
    if not isinstance(name, str) or not name:
        raise UserError(f"Cannot cache {filename!r}. Give CachedFile one path or URL.")
    if re.match(r"[\w+.:-]+://", name):
        return _Url(name, storage_options)
    return _Path(name)


class _Path(Source):
    path: str

    def __init__(self, path: str) -> None:
        self.path = self.label = path
        self.name = os.path.basename(path)
        self.identity = os.path.realpath(path)

    def version(self) -> Version:
        self.identity = os.path.realpath(self.path)  # Links on a mount that was away resolve only now.
        try:
            found = os.stat(self.identity)
        except OSError as error:
            raise SourceError(error.strerror) from None
        if not stat.S_ISREG(found.st_mode):
            raise UserError(f"Cannot cache {self.path}, which is a directory or a special file. Name a plain file.")
        return Version(found.st_size, str(found.st_mtime_ns))

    def copy(self, target: BinaryIO) -> Iterator[int]:
        try:
            with open(self.identity, "rb", buffering=0) as file:
                while size := _copy_block(file, target):
                    yield size
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise SourceError(error.strerror) from None

    def failure(self, error: SourceError) -> UserError:
        try:
            require_file(self.path)
        except UserError as explained:
            return explained
        return UserError(f"Cannot read {self.path}: {error}. Check the file system that it is on.")


def _copy_block(file: BinaryIO, target: BinaryIO) -> int:
    try:
        return os.sendfile(target.fileno(), file.fileno(), None, _BLOCK_BYTES)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):  # Some file systems cannot do this.
            raise
    size = target.write(file.read(_BLOCK_BYTES))
    target.flush()
    return size


class _Url(Source):
    def __init__(self, url: str, storage_options: Mapping[str, Mapping[str, Any]]) -> None:
        self._url, self._protocol = url, url.partition("://")[0]
        self._is_http = self._protocol in ("http", "https")
        self._options = dict(storage_options.get(self._protocol, {}))
        self.identity = f"{url} {self._options.get('endpoint_url', '')}"
        self.label = re.sub(r"(?<=://)[^/]*@", "", url)
        path = self.label
        if self._is_http:
            self.label = re.sub(r"(?<=://)[^/]*@", "", re.split("[?#]", url)[0])
            path = unquote(self.label)
        name = path.rpartition("/")[2].replace("\0", "")
        self.name = os.fsencode(name)[-_MAX_NAME_BYTES:].decode(errors="ignore")
        if self.name in ("", ".", ".."):
            self.name = "file"

    def version(self) -> Version:
        system, path = self._connect()
        with self._remote():
            system.invalidate_cache(path)
            info = {key.lower(): value for key, value in system.info(path).items()}
        if info.get("type") == "directory":
            raise UserError(f"Cannot cache {self.label}, which is a directory. Name a file.")
        if info.get("size") is None:
            raise UserError(f"The server does not tell the size of {self.label}. Download it and give its path.")
        return Version(int(info["size"]), repr([str(info.get(field)) for field in _VERSION_FIELDS]))

    def copy(self, target: BinaryIO) -> Iterator[int]:
        for block in self._blocks():
            yield target.write(block)

    def failure(self, error: SourceError) -> UserError:
        return UserError(f"Cannot read {self.label}: {error}. Check the URL, the network and the credentials.")

    def _blocks(self) -> Iterator[bytes]:
        system, path = self._connect()
        how = {"block_size": 0} if self._is_http else {"cache_type": "none"}  # One request; not all servers do ranges.
        with self._remote(), system.open(path, "rb", **how) as file:
            while block := file.read(_BLOCK_BYTES):
                yield block

    def _connect(self) -> tuple[Any, str]:
        import fsspec

        try:
            options = _http_options(self._url, self._options) if self._is_http else self._options
            system, path = fsspec.core.url_to_fs(self._url, **options)
        except ImportError as error:
            extra = _EXTRAS.get(self._protocol)
            if extra:
                raise UserError(f"Reading {self.label} needs {install_hint('cache', extra)}") from None
            raise UserError(f"Reading {self.label} needs another fsspec back end: {error}") from None
        except (TypeError, ValueError) as error:
            raise UserError(f"Cannot read {self.label}: {error}. Check the URL and storage_options.") from None
        return system, path

    @contextmanager
    def _remote(self) -> Iterator[None]:
        """Each back end has exceptions of its own."""
        try:
            yield
        except Exception as error:
            cause = error.__cause__ or error
            reason = "not found" if type(cause) is FileNotFoundError else f"{type(cause).__name__}: {cause}"
            raise SourceError(re.sub(r"\?[^\s'\"]+|(?<=://)[^/\s]*@", "", reason)) from None


def _http_options(url: str, given: Mapping[str, Any]) -> dict[str, Any]:
    from aiohttp import ClientTimeout

    client = {
        # aiohttp's own limit is five minutes for the whole download, however well it is going.
        "timeout": ClientTimeout(total=None, sock_connect=30, sock_read=60),
        "trust_env": True,  # For http_proxy and its kin.
        **given.get("client_kwargs", {}),
    }
    client["headers"] = {"Accept-Encoding": "identity", **client.get("headers", {})}
    # Quoting a quoted URL anew would break a signature over its text.
    return {"encoded": bool(_QUOTED_URL.fullmatch(url)), **given, "client_kwargs": client}
