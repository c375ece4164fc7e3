"""Lists the files in a tar. `tarfile` takes ten times as long, and takes a damaged header for the archive's end."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from returnn_core import UserError

_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_MAX_PADDING = 1 << 20  # tar fills its last record with zeros. More of them are a hole, as in an unfinished download.
_MAX_EXTENSION_BYTES = 1 << 20
_FILE_KINDS = (b"0", b"\0", b"7")
_EXTENSION_KINDS = (b"x", b"L", b"K")
_REMEDY = "Restore the file or create it again."


class Member(NamedTuple):
    name: str
    offset: int
    size: int


def list_members(descriptor: int, path: str) -> Iterator[Member]:
    """The files of a ustar, GNU or pax archive, or of several joined ones. A hard link gives its target's bytes."""
    places: dict[bytes, tuple[int, int]] = {}
    for kind, name, target, offset, size in _entries(descriptor, path):
        if kind in _FILE_KINDS:
            places[name] = offset, size
        elif kind == b"1" and target in places:
            places[name] = places[target]
        elif kind in (b"1", b"2", b"S"):
            raise UserError(
                f"{path}: the member {os.fsdecode(name)!r} is a link or a sparse file. "
                "Pack the files themselves, with tar --dereference and without --sparse."
            )
        else:
            continue
        yield Member(name.decode(errors="surrogateescape").removeprefix("./"), *places[name])


def _entries(descriptor: int, path: str) -> Iterator[tuple[bytes, bytes, bytes, int, int]]:
    """The kind, name, link target, offset and size of each entry."""
    total = os.fstat(descriptor).st_size
    position = 0
    extensions: dict[bytes, bytes] = {}
    while True:
        header = os.pread(descriptor, _BLOCK, position)
        if header == _ZEROS:
            position = _skip_end(descriptor, position, total, path)
            if position == total:
                return
            continue
        if len(header) < _BLOCK:
            raise UserError(f"{path} is cut short, or is no tar: it ends at byte {total:,}. {_REMEDY}")
        kind, offset = header[156:157], position + _BLOCK
        try:
            size = _size(header, extensions)
            if kind in _EXTENSION_KINDS:
                extensions |= _extension(kind, descriptor, offset, size)
        except ValueError:
            raise UserError(f"{path} is damaged, or is no tar: byte {position:,} starts no header. {_REMEDY}") from None
        if offset + size > total:
            raise UserError(f"{path} is cut short: it has {total:,} bytes, of at least {offset + size:,}. {_REMEDY}")
        if kind not in _EXTENSION_KINDS:
            if b"GNU.sparse.major" in extensions or b"GNU.sparse.size" in extensions:
                kind = b"S"
            name = extensions.get(b"path") or _name(header)
            yield kind, name, extensions.get(b"linkpath") or _text(header[157:257]), offset, size
            extensions = {}
        position = offset + size + -size % _BLOCK


def _skip_end(descriptor: int, position: int, total: int, path: str) -> int:
    """Where the next archive starts, or `total`."""
    tail = os.pread(descriptor, _MAX_PADDING, position)
    zeros = len(tail) - len(tail.lstrip(b"\0"))
    if position + zeros == total:
        return total
    if not 2 * _BLOCK <= zeros < _MAX_PADDING:
        raise UserError(f"{path} is damaged: it has zeros in place of a header at byte {position:,}. {_REMEDY}")
    return position + zeros - zeros % _BLOCK


def _size(header: bytes, extensions: dict[bytes, bytes]) -> int:
    """Raises ValueError unless the header is sound."""
    checksum = header[148:156]
    if _number(checksum) != sum(header) - sum(checksum) + 8 * ord(" "):
        raise ValueError
    size = int(extensions.get(b"size") or _number(header[124:136]))
    if size < 0:
        raise ValueError
    return size


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's form for 8 GiB and more.
        return int.from_bytes(field[1:])
    return int(_text(field).strip() or b"0", 8)


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _name(header: bytes) -> bytes:
    name = _text(header[:100])
    if header[257:263] == b"ustar\0" and header[345]:
        return _text(header[345:500]) + b"/" + name
    return name


def _extension(kind: bytes, descriptor: int, offset: int, size: int) -> dict[bytes, bytes]:
    """What an entry says about the next one, under the keys of pax."""
    if size > _MAX_EXTENSION_BYTES:
        raise ValueError
    content = os.pread(descriptor, size, offset)
    if kind == b"L":
        return {b"path": _text(content)}
    if kind == b"K":
        return {b"linkpath": _text(content)}
    records = {}
    while content:  # Each record is "LENGTH KEY=VALUE\n", and the length counts all of that.
        digits = content[: content.index(b" ")]
        length = int(digits)
        if not len(digits) < length <= len(content):
            raise ValueError
        key, _, value = content[len(digits) + 1 : length - 1].partition(b"=")
        records[key] = value
        content = content[length:]
    return records
