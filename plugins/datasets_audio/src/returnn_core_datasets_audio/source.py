"""What all corpora of recordings share: from rows of encoded audio and text to sequences."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import attrs
import numpy as np

from returnn_core import BadSequenceError, EpochContext, Seq, Stream, UserError, Vocabulary
from returnn_core.kit import (
    Array,
    FilePath,
    FileStamp,
    Indices,
    check_options,
    error_context,
    log,
    stage,
    text_processor,
)
from returnn_core_datasets_audio.clips import Clip
from returnn_core_datasets_audio.features import AudioFeatures
from returnn_core_datasets_audio.oddities import Oddities

MAX_WATCHED_FILES = 100_000  # Each takes memory and a read, and a corpus may have a file for each of millions of rows.

_BYTE_LABELS = [chr(byte) for byte in range(256)]
_ROWS_MEASURED_AT_ONCE = 256


@attrs.define
class Row:
    """One sequence of a corpus, before its audio is decoded.

    `audio` is a `Clip`, or a function without arguments that gives (frames, channels) samples and their rate.
    `place` starts error messages, as in "train.json, line 7". `duration` is what the corpus states, in seconds.
    `data` holds further arrays, for keys that the source has added to its `streams`.
    """

    tag: str
    text: str = ""
    audio: Clip | Callable[[], tuple[Array, int]] | None = None
    place: str = attrs.field(default="", kw_only=True)
    duration: float | None = attrs.field(default=None, kw_only=True)
    data: Mapping[str, Array] = attrs.field(factory=dict, kw_only=True)


class RecordingSource(ABC):
    """The base for a dataset of recordings with texts. It has OggZipDataset's `audio`, `targets` and data keys.

    A subclass parses its format and implements `tags` and `rows`, and `durations` if the format states them.
    It is pickled as the arguments of its constructor.
    """

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        source = super().__new__(cls)
        source._arguments = arguments, options
        return source

    def __init__(
        self,
        audio: Mapping[str, Any] | None,
        targets: Mapping[str, Any] | Vocabulary | None,
        *,
        targets_post_process: Any = None,
    ) -> None:
        self._features = _audio_features(audio)
        self._sample_dtype = self._features.sample_dtype if self._features else "float32"
        self._exact = bool(self._features and self._features.needs_exact_samples)
        self._vocabulary = _vocabulary(targets)
        self._process_text = text_processor(targets_post_process)
        self._stamps: dict[FilePath, FileStamp] = {}
        self._oddities = Oddities()
        self.streams = self._describe()

    @abstractmethod
    def tags(self) -> Sequence[str]:
        """The tags of all rows, in corpus order."""

    @abstractmethod
    def rows(self, indices: Indices) -> Iterable[Row]:
        """The rows at these corpus indices, in the same order. Several threads may call this at once."""

    def durations(self) -> Array | None:
        """The seconds of all rows, which may be rough. With None they are measured if an ordering needs them."""
        return None

    @property
    def reads_audio(self) -> bool:
        """False with `audio=None`. Rows then need no audio."""
        return self._features is not None

    def watch(self, path: FilePath) -> FileStamp:
        """From now on, `load` refuses this file if it has changed. Call it before noting positions in the file.

        Check the stamp that it returns after reading anything else from there.
        """
        self._stamps[path] = FileStamp(path)
        return self._stamps[path]

    def load(self, clip: Clip) -> tuple[Array, int]:
        """As `clip.load`, but a file that has changed since it was watched or first loaded is an error."""
        stamp = self._stamp(clip)
        try:
            return clip.load(self._sample_dtype, exact=self._exact)
        finally:
            if stamp:
                stamp.check()

    def __len__(self) -> int:
        return len(self.tags())

    def sort_lengths(self) -> Array:
        """In units of 10 ms, rounded down as RETURNN does: 0.29 s gives 28."""
        durations = self.durations()
        if durations is None:
            durations = self._measure_durations()
        return np.asarray(np.asarray(durations) * 100, np.int64)

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        """The sequences at these corpus indices."""
        rows = list(self.rows(indices))
        tags = [row.tag for row in rows]
        for_audio = _random_states(self._features, epoch, tags, "audio")
        for_text = _random_states(self._vocabulary, epoch, tags, "targets")
        return list(map(self._read_row, rows, for_audio, for_text))

    def close(self) -> None:
        """A subclass that holds files open closes them, and calls this."""
        if self._features:
            self._features.close()

    def __reduce__(self) -> tuple[Any, ...]:
        arguments, options = self._arguments
        return functools.partial(type(self), *arguments, **options), ()

    def _describe(self) -> dict[str, Stream]:
        streams = {}
        if self._features:
            shape = [self._features.get_feature_dimension()]
            if self._features.num_channels:
                shape.insert(0, self._features.num_channels)
            streams["data"] = Stream("float32", shape)
        vocabulary = self._vocabulary
        if vocabulary is not None:
            streams["classes"] = Stream("int32", sparse=True, dim=vocabulary.num_labels, labels=vocabulary.labels)
        streams["orth"] = Stream("uint8", sparse=True, dim=256, labels=_BYTE_LABELS)
        streams["raw"] = Stream("string")
        return streams

    def _read_row(
        self, row: Row, for_audio: np.random.RandomState | None, for_text: np.random.RandomState | None
    ) -> Seq:
        data = {}
        if self._features:
            place = _place(row, "sequence")
            with error_context(place):
                with stage("decode"):
                    samples, rate = self._samples(row)
                with stage("features"):
                    data["data"] = self._features.get_audio_features(samples, rate, row.tag, random_state=for_audio)
            self._oddities.note_duration(place, row.duration, len(samples) / rate)
            if not self._features.sample_rate:
                self._oddities.note_rate(place, rate)
        if self._vocabulary is not None:
            with error_context(_place(row, "text of sequence")), stage("labels"):
                labels = self._vocabulary.encode(self._process_text(row.text), for_text)
            data["classes"] = np.array(labels, np.int32)
        data["orth"] = np.frombuffer(_utf8(row), np.uint8)
        data["raw"] = np.array(row.text)
        data.update(row.data)
        return Seq(row.tag, data)

    def _samples(self, row: Row) -> tuple[Array, int]:
        if row.audio is None:
            raise BadSequenceError("it has no audio. Add that to the corpus, or set audio=None.")
        if isinstance(row.audio, Clip):
            return self.load(row.audio)
        return row.audio()

    def _stamp(self, clip: Clip) -> FileStamp | None:
        if isinstance(clip.file, bytes):
            return None
        if clip.file not in self._stamps and len(self._stamps) < MAX_WATCHED_FILES:
            with suppress(UserError):  # Loading reports a missing file, as a fault of this sequence alone.
                self.watch(clip.file)
        return self._stamps.get(clip.file)

    def _measure_durations(self) -> Array:
        log.info("Measuring the durations of %d recordings, as the corpus states none.", len(self))
        durations = np.zeros(len(self))
        for first in range(0, len(self), _ROWS_MEASURED_AT_ONCE):
            indices = np.arange(first, min(first + _ROWS_MEASURED_AT_ONCE, len(self)))
            durations[indices] = [self._measure(row) for row in self.rows(indices)]
        return durations

    def _measure(self, row: Row) -> float:
        if row.duration is not None:
            return row.duration
        if row.audio is None and not self.reads_audio:
            raise UserError(
                "The corpus states no durations, and with audio=None they cannot be measured. "
                "Use a seq_ordering that does not sort, or give seq_order_seq_lens_file."
            )
        try:
            if isinstance(row.audio, Clip):
                return row.audio.seconds()
            samples, rate = self._samples(row)
        except BadSequenceError:
            return 0.0  # Reading the sequence reports the fault, where skip_bad_seqs applies.
        return len(samples) / rate


def _place(row: Row, what: str) -> str:
    if row.place:
        return f"{row.place}, {what} {row.tag!r}"
    return f"{what} {row.tag!r}"


def _utf8(row: Row) -> bytearray:
    try:
        return bytearray(row.text, "utf-8")
    except UnicodeEncodeError:  # JSON can spell such a text.
        place = _place(row, "text of sequence")
        raise BadSequenceError(f"{place}: it has half of a surrogate pair. Write the character itself.") from None


def _random_states(
    user: AudioFeatures | Vocabulary | None, epoch: EpochContext, tags: list[str], purpose: str
) -> Sequence[np.random.RandomState | None]:
    if user is None or not user.is_random:
        return [None] * len(tags)
    return epoch.random_states(tags, purpose)


def _audio_features(audio: Any) -> AudioFeatures | None:
    if audio is None:
        return None
    if not isinstance(audio, Mapping):
        raise UserError(f"audio is {audio!r:.80}. Use a dict of options, {{}} for the defaults, or None for no audio.")
    if "random_state" in audio:
        raise UserError("audio cannot have a random_state, as each sequence gets its own. Use fixed_random_seed.")
    check_options(AudioFeatures, audio, "audio")
    return AudioFeatures(**audio)


def _vocabulary(targets: Any) -> Vocabulary | None:
    if targets is None or isinstance(targets, Vocabulary):
        return targets
    if not isinstance(targets, Mapping):
        raise UserError(f"targets is {targets!r:.80}. Use a vocabulary, a dict that describes one, or None.")
    with error_context("targets"):
        return Vocabulary.create_vocab(**targets)
