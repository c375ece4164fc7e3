"""WebDataset: tars in which the members with one key form a sample."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from returnn_core import BadSequenceError, Stream, UserError, Vocabulary
from returnn_core.kit import Array, FilePath, decode_text, error_context, examples, suggest
from returnn_core_datasets_audio import AUDIO_ENDINGS, Clip, Row, expand_paths
from returnn_core_datasets_corpora.arrays import check_array_options, fit_stream, parse_npy, stream_like
from returnn_core_datasets_corpora.parts import Part, PartedSource, measure, pack
from returnn_core_datasets_corpora.tars import Tar

_JSON_FIELDS = ("json", "jsn")
_TEXT_FIELDS = ("txt", "text", *_JSON_FIELDS, "transcript")
_TEXT_KEYS = ("text", "sentence", "transcription", "transcript")

Sample = dict[str, int]  # From the name of each member to its number in the tar.


class WebDataset(PartedSource):
    """Samples in tar shards. docs/corpora.md describes the options."""

    def __init__(
        self,
        path: FilePath | Sequence[FilePath],
        audio: Mapping[str, Any] | None,
        targets: Mapping[str, Any] | Vocabulary | None,
        *,
        targets_post_process: Any = None,
        audio_field: str | None = None,
        text_field: str | None = None,
        text_key: str | None = None,
        arrays: Mapping[str, str] | None = None,
        dims: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(audio, targets, targets_post_process=targets_post_process)
        arrays, dims = check_array_options(arrays, dims, self.streams)
        if text_key is not None:
            text_field = text_field or "json"
            if not _plain(text_field).endswith(_JSON_FIELDS):
                raise UserError(f"text_key is for a JSON field, but text_field is {text_field!r}. Remove one of them.")
        needs_text = targets is not None or text_field is not None
        fields = _Fields(audio_field, text_field, text_key, arrays, self.reads_audio, needs_text)
        tars = [Tar(_shard_name(name), self.watch) for name in expand_paths(path)]
        shards = [_Shard(tar, fields, self.streams) for tar in tars]
        self.join(shards, tars)
        first = next(shard for shard in shards if len(shard.tags))
        for key, field in arrays.items():
            with error_context(first.place(0)):
                self.streams[key] = stream_like(first.array(0, field), dims.get(key))


@attrs.frozen
class _Fields:
    """Which members of a sample are wanted."""

    audio: str | None
    text: str | None
    text_key: str | None
    arrays: Mapping[str, str]
    needs_audio: bool
    needs_text: bool

    def audio_names(self, sample: Sample) -> list[str]:
        if self.audio is not None:
            return _with_field(sample, self.audio)
        return [name for name in sample if _plain(name).endswith(AUDIO_ENDINGS)]


class _Shard(Part):
    def __init__(self, tar: Tar, fields: _Fields, streams: Mapping[str, Stream]) -> None:
        self.path = tar.path
        self._tar = tar
        self._fields = fields
        self._streams = streams
        samples = [pair for key, sample in _group(tar.names()) for pair in _split(key, sample, fields)]
        self.tags = pack((key for key, _ in samples), self.path)
        self._members = np.array([number for _, sample in samples for number in sample.values()], np.int64)
        self._starts = np.cumsum([0, *(len(sample) for _, sample in samples)])

    def place(self, index: int) -> str:
        return f"{self.path}, sequence {self.tags[index]!r}"

    def row(self, index: int) -> Row:
        row = Row(self.tags[index], place=self.path)
        sample = self._sample(index)
        with error_context(self.place(index)):
            if self._fields.needs_audio:
                row.audio = self._clip(sample)
            row.text = self._text(sample)
            row.data = {
                key: fit_stream(self.array(index, field), self._streams[key], key)
                for key, field in self._fields.arrays.items()
            }
        return row

    def durations(self) -> Array:
        return measure(self, lambda index: self._clip(self._sample(index)).seconds())

    def array(self, index: int, field: str) -> Array:
        if not _plain(field).endswith(("npy", "cls")):
            raise UserError(f"the field {field!r} is not read, as it might be a pickle. Store it as .npy or .cls.")
        sample = self._sample(index)
        name = _only(_with_field(sample, field), sample, f"field {field!r}", "arrays")
        content = self._tar.read(sample[name])
        if _plain(name).endswith("npy"):
            return parse_npy(content)
        try:
            return np.array(int(content), np.int64)
        except (ValueError, OverflowError):
            raise BadSequenceError(f"{name} holds {content!r:.40}. Write the number of the class.") from None

    def _sample(self, index: int) -> Sample:
        numbers = self._members[self._starts[index] : self._starts[index + 1]]
        return dict(zip(self._tar.names().take(numbers), numbers.tolist(), strict=True))

    def _clip(self, sample: Sample) -> Clip:
        name = _only(self._fields.audio_names(sample), sample, "audio", "audio_field")
        return self._tar.clip(sample[name])

    def _text(self, sample: Sample) -> str:
        fields = self._fields
        choices = [fields.text] if fields.text else _TEXT_FIELDS
        names = next(filter(None, (_with_field(sample, field) for field in choices)), [])
        if len(names) != 1 and not fields.needs_text:
            return ""
        name = _only(names, sample, "text", "text_field")
        content = self._tar.read(sample[name])
        try:
            text = decode_text(content, name)
        except UserError as error:
            raise BadSequenceError(str(error)) from None
        if _plain(name).rpartition(".")[2] in _JSON_FIELDS:
            return _text_in_json(text, name, fields)
        return text.rstrip("\n")


def _shard_name(name: str) -> str:
    if name.startswith("pipe:"):
        raise UserError(f"{name!r} is a shell line, and those are never run. Give the shard's path or URL.")
    if os.path.isdir(name):
        raise UserError(f"{name} is a folder. Name the shards of one split, as in {name}/train-*.tar.")
    return name


def _group(names: Sequence[str]) -> list[tuple[str, Sample]]:
    """The key is the path up to the first dot of the base name. Members need not be adjacent, as tar does not sort."""
    samples = []
    latest: dict[str, Sample] = {}
    for number, name in enumerate(names):
        folder, slash, base = name.rpartition("/")
        stem, _, field = base.partition(".")
        if not stem or not field or _is_metadata(name):  # Such as the "._" files of macOS.
            continue
        key = folder + slash + stem
        if key not in latest or name in latest[key]:
            latest[key] = {}
            samples.append((key, latest[key]))
        latest[key][name] = number
    return samples


def _is_metadata(name: str) -> bool:
    top = name.partition("/")[0]
    return top.startswith("__") and top.endswith("__")


def _split(key: str, sample: Sample, fields: _Fields) -> Iterator[tuple[str, Sample]]:
    """Keys with dots, as "rec_0.5" and "rec_0.7", have ended up in one sample if each has audio and other members."""
    audio_names = fields.audio_names(sample)
    dots = 1 + _plain(fields.audio or "").count(".")
    stems: dict[str, Sample] = {name.removesuffix(".gz").rsplit(".", dots)[0]: {} for name in audio_names}
    if len(stems) > 1:
        for name, number in sample.items():
            stem = name
            while stem and stem not in stems:
                stem = stem.rpartition(".")[0]
            stems.setdefault(stem, {})[name] = number
    if len(stems) > 1 and "" not in stems and all(len(members) > 1 for members in stems.values()):
        yield from stems.items()
    else:
        yield key, sample


def _plain(name: str) -> str:
    """The library ignores the case of a field, and takes a last .gz for the way it is stored."""
    return name.removesuffix(".gz").lower()


def _with_field(sample: Sample, field: str) -> list[str]:
    """The member with just this field, or else those whose field ends so."""
    field = _plain(field)
    names = [name for name in sample if _plain(name).endswith("." + field)]
    exact = [name for name in names if _plain(name).rpartition("/")[2].partition(".")[2] == field]
    return exact or names


def _only(names: list[str], sample: Sample, what: str, option: str) -> str:
    if not names:
        raise BadSequenceError(f"it has no {what} among {examples(sample, 8)}. Add that, or set {option}.")
    if len(names) > 1:
        raise UserError(
            f"its {what} could be any of {examples(names)}. Choose with {option}, or use keys without dots."
        )
    return names[0]


def _text_in_json(content: str, name: str, fields: _Fields) -> str:
    try:
        entry = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise BadSequenceError(f"{name} is not valid JSON: {error}. Correct it.") from None
    if not isinstance(entry, dict):
        entry = {"text": entry}
    key = fields.text_key or next((key for key in _TEXT_KEYS if key in entry), _TEXT_KEYS[0])
    while key not in entry and isinstance(entry.get(key.partition(".")[0]), dict):  # As in "meta.text".
        outer, _, key = key.partition(".")
        entry = entry[outer]
    if isinstance(entry.get(key), str):
        return str(entry[key])
    if not fields.needs_text:
        return ""
    if key in entry:
        raise BadSequenceError(f"{key!r} in {name} is {entry[key]!r:.40}. Write a text, in quotation marks.")
    raise BadSequenceError(f"{name} has no {key!r}. Set text_key. {suggest(key, entry)}")
