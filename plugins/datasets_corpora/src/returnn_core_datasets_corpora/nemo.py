"""NemoManifestDataset: NeMo's manifests, with loose audio files or with tars."""

import array
import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import msgspec
import numpy as np

from returnn_core import BadSequenceError, CachedFile, UserError, Vocabulary
from returnn_core.kit import Array, Corpus, FilePath, error_context, log, read_text, suggest
from returnn_core_datasets_audio import Clip, Row, expand_paths
from returnn_core_datasets_corpora.caching import is_marked_local, source_of
from returnn_core_datasets_corpora.json_lines import JsonLines, Seconds, first_entry
from returnn_core_datasets_corpora.parts import Part, PartedSource, pack
from returnn_core_datasets_corpora.tars import TAR_ENDINGS, Tar

_ROUNDING_SECONDS = 0.051  # Manifests round durations, to as little as one decimal.
_FURTHER_LINE = re.compile(r"-sub\d+(?=\.[^./]*$|$)")
_SHARD_NUMBER = re.compile(r"(\d+)\.(?:tar(?:\.\w+)?|tgz)$")


class _Line(msgspec.Struct, gc=False):
    duration: Seconds
    audio_filepath: str | None = None
    audio_filename: str | None = None
    offset: Seconds | None = None
    text: str | None = None
    text_filepath: str | None = None
    normalized_text: str | None = None
    shard_id: int | None = None
    skip: Any = msgspec.field(default=None, name="_skipme")

    @property
    def file(self) -> str:
        return self.audio_filepath or self.audio_filename or ""

    @property
    def tag(self) -> str:
        if self.offset:
            return f"{self.file}@{self.offset}"
        return self.file


class NemoManifestDataset(PartedSource):
    """The lines of NeMo manifests. docs/corpora.md describes the options."""

    def __init__(
        self,
        path: FilePath | Sequence[FilePath],
        audio: Mapping[str, Any] | None,
        targets: Mapping[str, Any] | Vocabulary | None,
        *,
        targets_post_process: Any = None,
        text_field: str | None = None,
    ) -> None:
        super().__init__(audio, targets, targets_post_process=targets_post_process)
        names = expand_paths(path)
        self._opened: dict[str, _Shard] = {}
        self._listed: dict[int | None, list[_Shard]] = defaultdict(list)
        for name in filter(_is_tar, names):
            for number in {None, _shard_number(name)}:
                self._listed[number].append(self._shard(name))
        manifests = [_Manifest(name, text_field, self) for name in names if not _is_tar(name)]
        if not manifests:
            raise UserError("path names only tars. Add their manifest, such as tarred_audio_manifest.json.")
        self.join(manifests, [shard.tar for shard in self._opened.values()])
        if targets is not None or text_field:
            for manifest in manifests:
                manifest.require_texts(text_field or "text")

    @staticmethod
    def path_for_cache(items: list[Any], spec: Mapping[str, Any]) -> list[Any]:
        """A manifest is read once, and in place, as paths start at it. What is worth a copy are its tars."""
        has_tars = any(_is_tar(source_of(item)) for item in items)
        chosen = []
        for item in items:
            name = source_of(item)
            if not is_marked_local(item) or _is_tar(name):
                chosen.append(item)
                continue
            chosen.append(name)
            if not has_tars and spec.get("audio") is not None:
                numbers = {line.shard_id for line in JsonLines(name, _Line).scan() if line.shard_id is not None}
                chosen += [CachedFile(_tar_beside(name, number)) for number in sorted(numbers)]
        return chosen

    def shards_for(self, manifest: str, number: int | None) -> list["_Shard"]:
        """The tars that may hold the audio of a line with this `shard_id`. There are none for a loose file."""
        if number in self._listed:
            return self._listed[number]
        if number is None:
            return []
        if self._listed:
            raise UserError(f"{manifest} has lines of shard {number}, but path has no audio_{number}.tar. Add it.")
        return [self._shard(_tar_beside(manifest, number))]

    def _shard(self, name: str) -> "_Shard":
        if name not in self._opened:
            self._opened[name] = _Shard(Tar(name, self.watch))
        return self._opened[name]


class _Shard:
    def __init__(self, tar: Tar) -> None:
        self.tar = tar

    @functools.cached_property
    def _members(self) -> Corpus:
        return Corpus(len(self.tar.names()), self.tar.names)

    def find(self, name: str) -> Clip | None:
        """Further lines for the member STEM.wav call it STEM-sub1.wav, and so on."""
        for number in self._members.lookup([name, _FURTHER_LINE.sub("", name)]).tolist():
            if number >= 0:
                return self.tar.clip(number)
        return None


class _Manifest(Part):
    def __init__(self, path: str, text_field: str | None, source: NemoManifestDataset) -> None:
        self.path = path
        self._without_text = array.array("q")
        self._folder = os.path.dirname(os.path.abspath(path))
        self._source = source
        self._lines = JsonLines(path, _line_type(text_field))
        self._kept = array.array("q")
        self._durations = array.array("d")
        self._shards: dict[int | None, list[_Shard]] = {}
        self.tags = pack(self._scan(), path)

    def durations(self) -> Array:
        return np.asarray(self._durations)

    def row(self, index: int) -> Row:
        line, place = self._lines[self._kept[index]]
        with error_context(place):
            row = Row(line.tag, self._text(line), place=place, duration=line.duration)
        row.audio = functools.partial(self._load, line)
        return row

    def require_texts(self, field: str) -> None:
        """NeMo takes a missing text for an empty one. If all are missing, the field has another name."""
        if not self._without_text:
            return
        if len(self._without_text) == len(self.tags):
            hint = suggest(field, first_entry(self.path))
            raise UserError(f"No line of {self.path} has the field {field!r}. Set text_field. {hint}")
        _, place = self._lines[self._without_text[0]]
        log.warning(
            "%d lines have no %r, so their text is empty. The first is %s.", len(self._without_text), field, place
        )

    def _scan(self) -> Iterator[str]:
        for index, line in enumerate(self._lines.scan()):
            if line.skip:
                continue
            if not line.file:
                raise UserError(f"{self._lines[index][1]}: the field audio_filepath is missing or empty. Add it.")
            if self._source.reads_audio and line.shard_id not in self._shards:
                self._shards[line.shard_id] = self._source.shards_for(self.path, line.shard_id)
            if line.text is None and line.text_filepath is None and line.normalized_text is None:
                self._without_text.append(index)
            self._kept.append(index)
            self._durations.append(line.duration)
            yield line.tag

    def _text(self, line: _Line) -> str:
        if line.text is not None:
            return line.text
        if line.text_filepath is None:
            return line.normalized_text or ""
        try:
            return read_text(self._locate(line.text_filepath)).strip("\n").replace("\n", " ")
        except UserError as error:
            raise BadSequenceError(str(error)) from None

    def _load(self, line: _Line) -> tuple[Array, int]:
        clip = self._clip(line)
        # A rounded duration must not cut off the end of a file that is meant whole.
        if line.offset is not None or clip.seconds() > line.duration + _ROUNDING_SECONDS:
            clip = attrs.evolve(clip, start=line.offset or 0.0, duration=line.duration or None)
        return self._source.load(clip)

    def _clip(self, line: _Line) -> Clip:
        shards = self._shards[line.shard_id]
        if not shards:
            return Clip(self._locate(line.file))
        for shard in shards:
            clip = shard.find(line.file)
            if clip:
                return clip
        raise BadSequenceError(f"{shards[0].tar.path} has no member {line.file!r}. Use the tars of this manifest.")

    def _locate(self, name: str) -> str:
        if "://" in name or name.rstrip().endswith("|") or "\0" in name:
            raise UserError(f"{name!r} is no local file. URLs in a manifest are not read, and commands are never run.")
        name = os.path.expanduser(name)
        beside = os.path.join(self._folder, name)
        if os.path.exists(beside) or not os.path.exists(name):
            return beside
        return name


def _line_type(text_field: str | None) -> type[_Line]:
    if text_field in (None, "text"):
        return _Line
    if not isinstance(text_field, str):
        raise UserError(f"text_field is {text_field!r:.80}. Give the name of a field.")
    # The usual fields of the text get names that no manifest has.
    names = {"text": text_field, "text_filepath": " text_filepath", "normalized_text": " normalized_text"}
    fields: list[Any] = [(field, str | None, None) for field in names]
    return msgspec.defstruct("_Line", fields, bases=(_Line,), rename=names)  # type: ignore[return-value]


def _is_tar(name: str) -> bool:
    return name.partition("?")[0].endswith(TAR_ENDINGS)


def _shard_number(name: str) -> int | None:
    match = _SHARD_NUMBER.search(name)
    return int(match[1]) if match else None


def _tar_beside(manifest: str, number: int) -> str:
    folder = os.path.dirname(manifest)
    for way in ".", "..":  # The second is for sharded_manifests/.
        tar = os.path.normpath(os.path.join(folder, way, f"audio_{number}.tar"))
        if os.path.exists(tar):
            return tar
    raise UserError(f"{manifest} has lines of shard {number}, but no audio_{number}.tar beside it. Add that to path.")
