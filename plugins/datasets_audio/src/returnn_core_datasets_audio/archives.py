"""From the options `path` and `content_name` to open archives, each with its index."""

import os
from collections.abc import Sequence
from typing import Any

import attrs

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import cf, examples, read_bytes, suggest, try_each
from returnn_core_datasets_audio.index import MAX_INDEX_BYTES, Index, read_index
from returnn_core_datasets_audio.paths import expand_paths
from returnn_core_datasets_audio.stores import BLOCK_BYTES, FolderStore, ZipStore

_MAX_OPEN_ARCHIVES = 32  # Any further ones are opened for each read.
_SEPARATE_INDEX = ".txt.gz"


@attrs.frozen
class Archive:
    path: str
    store: ZipStore | FolderStore
    index: Index
    name: str  # Of the folder that holds the audio.


@attrs.frozen
class Location:
    path: str
    file_name: str  # NAME, going by the path.
    content_name: str | None


def locate(path: Any, content_name: str | Sequence[str | None] | None, resolve_symlink: bool) -> list[Location]:
    paths = expand_paths(path)
    if not isinstance(content_name, str | list | tuple | None):
        raise UserError(f"content_name is {content_name!r}. Give a name, or a list with one for each path.")
    if isinstance(content_name, str | None):
        content_name = [content_name] * len(paths)
    names = list(content_name)
    index_places = [place for place, item in enumerate(paths) if item.endswith(_SEPARATE_INDEX)]
    if len(names) + len(index_places) == len(paths):  # The names may be for the archives alone.
        for place in index_places:
            names.insert(place, None)
    if len(names) != len(paths):
        raise UserError(f"content_name has {len(names)} names for {len(paths)} paths. Give one for each.")
    return [Location(item, _name_of(item, resolve_symlink), name) for item, name in zip(paths, names, strict=True)]


def archive_name(path: str) -> str:
    """NAME for `NAME.zip` or `NAME.txt.gz`."""
    base = os.path.basename(path)
    if base.endswith(_SEPARATE_INDEX):
        return base.removesuffix(_SEPARATE_INDEX)
    return os.path.splitext(base)[0]


def _name_of(path: str, resolve_symlink: bool) -> str:
    full = os.path.realpath(path) if resolve_symlink else os.path.abspath(path)
    if os.path.isdir(full):
        return os.path.basename(full)
    return archive_name(full)


def open_archives(locations: Sequence[Location], use_cache_manager: bool) -> list[Archive]:
    places = [location for location in locations if not location.path.endswith(_SEPARATE_INDEX)]
    indexes = _pair_indexes([location for location in locations if location.path.endswith(_SEPARATE_INDEX)], places)

    local_path = cf if use_cache_manager else os.fspath

    def open_one(number: int) -> Archive:
        place = places[number]
        separate = None
        if place in indexes:
            separate = local_path(indexes[place])
        if os.path.isdir(place.path):
            return _open_folder(place, separate)
        store = ZipStore(local_path(place.path), keep_open=number < _MAX_OPEN_ARCHIVES)
        return _open_zip(place, store, separate)

    return try_each(open_one, range(len(places)), "archives are bad")


def _pair_indexes(indexes: Sequence[Location], places: Sequence[Location]) -> dict[Location, str]:
    paired: dict[Location, str] = {}
    for index in indexes:
        owners = [place for place in places if index.file_name in (place.file_name, place.content_name)]
        owners = owners or [place for place in places if index.content_name == (place.content_name or place.file_name)]
        if not owners:
            names = {place.content_name or place.file_name for place in places}
            raise UserError(
                f"{index.path} is the index for an archive named {index.file_name!r}, but path lists none. "
                f"Add the archive, or rename the index. {suggest(index.file_name, names)}"
            )
        for owner in owners:
            if paired.setdefault(owner, index.path) != index.path:
                raise UserError(f"Both {paired[owner]} and {index.path} are indexes for {owner.path}. Remove one.")
    return paired


def _open_folder(place: Location, separate_index: str | None) -> Archive:
    folder = os.path.abspath(place.path)
    if place.file_name != os.path.basename(folder):
        folder = os.path.realpath(folder)
    parent = os.path.dirname(folder)
    name = place.content_name or place.file_name
    index = _read_index_file(separate_index or os.path.join(parent, f"{name}.txt"))
    return Archive(place.path, FolderStore(parent), index, name)


def _open_zip(place: Location, store: ZipStore, separate_index: str | None) -> Archive:
    name = place.content_name or place.file_name
    inner_names = [file.removesuffix(".txt") for file in store.outer_text_files()]
    renamed_from = None
    if len(inner_names) == 1 and not place.content_name:
        renamed_from = inner_names[0]
    if separate_index:
        index = _read_index_file(separate_index)
        if renamed_from and f"{name}/{index.files[0]}" not in store:
            name = renamed_from
        return Archive(place.path, store, index, name)
    name = renamed_from or name
    if not inner_names and f"{name}.txt" not in store:
        raise UserError(f"{place.path} has no index. Pack {name}.txt into it, outside any folder.")
    if f"{name}.txt" not in store:
        choices = examples(inner_names, 30)
        raise UserError(f"{place.path} has no index {name}.txt. Set content_name to one of: {choices}.")
    origin = f"{place.path}, member {name}.txt"
    try:
        index = read_index(lambda: store.blocks(f"{name}.txt", MAX_INDEX_BYTES), origin)
    except BadSequenceError as error:  # Without its index, all of an archive is lost, which must not be skipped.
        raise UserError(f"{origin}: {error}") from None
    return Archive(place.path, store, index, name)


def _read_index_file(path: str) -> Index:
    content = read_bytes(path, MAX_INDEX_BYTES)
    return read_index(lambda: (content[i : i + BLOCK_BYTES] for i in range(0, len(content), BLOCK_BYTES)), path)
