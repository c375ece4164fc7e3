"""OggZipDataset: recordings with their transcripts, in zip files."""

import functools
import numbers
import threading
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from returnn_core import BadSequenceError, EpochContext, Seq, Stream, UserError, Vocabulary
from returnn_core.kit import (
    Array,
    FilePath,
    Indices,
    PackedStrings,
    also_checking,
    check_options,
    error_context,
    examples,
    log,
    read_tag_list,
    stage,
    text_processor,
)
from returnn_core_datasets_audio.archives import Archive, locate, open_archives
from returnn_core_datasets_audio.decoding import decode
from returnn_core_datasets_audio.features import AudioFeatures

_BYTE_LABELS = [chr(byte) for byte in range(256)]
_ROUGH_SECONDS, _ROUGH_SHARE = 0.1, 0.1  # A duration in the index is wrong if it is off by more than both.


class OggZipDataset:
    """A `Source`. docs/audio.md describes its options."""

    def __init__(
        self,
        path: FilePath | Sequence[FilePath],
        audio: Mapping[str, Any] | None,
        targets: Mapping[str, Any] | Vocabulary | None,
        *,
        targets_post_process: Any = None,
        content_name: str | Sequence[str | None] | None = None,
        resolve_symlink_for_name: bool = False,
        zip_audio_files_have_name_as_prefix: bool = True,
        use_cache_manager: bool = False,
        segment_file: FilePath | None = None,
        fixed_random_subset: float | None = None,
        fixed_random_subset_seed: int = 42,
    ) -> None:
        self._options = {name: value for name, value in locals().items() if name != "self"}
        with also_checking(lambda: open_archives(locate(path, content_name, resolve_symlink_for_name), False)):
            self._features, self._vocabulary = _audio_features(audio), _vocabulary(targets)
        self._process_text = text_processor(targets_post_process)
        self._name_is_prefix = zip_audio_files_have_name_as_prefix
        self._archives = open_archives(locate(path, content_name, resolve_symlink_for_name), use_cache_manager)
        self._starts = np.cumsum([0, *(len(archive.index.tags) for archive in self._archives)])
        self._entries: Indices = np.arange(self._starts[-1])  # Of the corpus, counting through all archives.
        if segment_file:
            self._entries = _listed(self.tags(), segment_file)
        if fixed_random_subset:
            self._entries = _random_subset(self._entries, fixed_random_subset, fixed_random_subset_seed)
        self._warned_of_durations = threading.Event()
        self.streams = self._describe()

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._options), ()

    def __len__(self) -> int:
        return len(self._entries)

    def tags(self) -> Sequence[str]:
        parts = [archive.index.tags for archive in self._archives]
        tags = parts[0] if len(parts) == 1 else PackedStrings.of(chain.from_iterable(parts))
        whole = np.array_equal(self._entries, np.arange(len(tags)))
        return tags if whole else PackedStrings.of(tags.take(self._entries))

    def sort_lengths(self) -> Array:
        """In units of 10 ms, rounded down as RETURNN does: 0.29 s gives 28."""
        durations = np.concatenate([archive.index.durations for archive in self._archives])
        return np.asarray(durations[self._entries] * 100, np.int64)

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        entries = self._entries[indices]
        owners = self._starts.searchsorted(entries, side="right") - 1
        archives, rows = [self._archives[owner] for owner in owners], (entries - self._starts[owners]).tolist()
        tags = [archive.index.tags[row] for archive, row in zip(archives, rows, strict=True)]
        for_audio, for_text = (
            epoch.random_states(tags, purpose) if user is not None and user.is_random else [None] * len(tags)
            for purpose, user in (("audio", self._features), ("targets", self._vocabulary))
        )
        return list(map(self._read_one, archives, rows, tags, for_audio, for_text))

    def close(self) -> None:
        for archive in self._archives:
            archive.store.close()

    def _describe(self) -> dict[str, Stream]:
        streams = {}
        if features := self._features:
            channels = [features.num_channels] if features.num_channels else []
            streams["data"] = Stream("float32", (*channels, features.get_feature_dimension()))
        if (vocabulary := self._vocabulary) is not None:
            streams["classes"] = Stream("int32", sparse=True, dim=vocabulary.num_labels, labels=vocabulary.labels)
        return streams | {"orth": Stream("uint8", sparse=True, dim=256, labels=_BYTE_LABELS), "raw": Stream("string")}

    def _read_one(
        self,
        archive: Archive,
        row: int,
        tag: str,
        for_audio: np.random.RandomState | None,
        for_text: np.random.RandomState | None,
    ) -> Seq:
        data, text = {}, archive.index.text(row)
        if self._features:
            file = archive.index.files[row]
            member = f"{archive.name}/{file}" if self._name_is_prefix else file
            if not file:
                raise BadSequenceError(
                    f"{archive.path}: {tag!r} has no 'file' in the index. Add it, or set audio=None."
                )
            with error_context(f"{archive.path}, member {member}, sequence {tag!r}"):
                content = b"".join(archive.store.blocks(member))
                with stage("decode"):
                    samples, rate = decode(content, self._features.sample_dtype)
                with stage("features"):
                    data["data"] = self._features.get_audio_features(samples, rate, tag, random_state=for_audio)
            self._compare_durations(archive, tag, archive.index.durations[row], len(samples) / rate)
        if self._vocabulary is not None:
            with error_context(f"{archive.path}, text of sequence {tag!r}"), stage("labels"):
                data["classes"] = np.array(self._vocabulary.encode(self._process_text(text), for_text), np.int32)
        return Seq(tag, data | {"orth": np.frombuffer(bytearray(text, "utf-8"), np.uint8), "raw": np.array(text)})

    def _compare_durations(self, archive: Archive, tag: str, listed: float, decoded: float) -> None:
        if (
            abs(listed - decoded) > max(_ROUGH_SECONDS, _ROUGH_SHARE * listed)
            and not self._warned_of_durations.is_set()
        ):
            self._warned_of_durations.set()
            log.warning(
                "%s: sequence %r lasts %.2f s, but the index says %.2f s. Sorting goes by the index, so check its "
                "durations. Further such sequences are not reported.",
                *(archive.path, tag, decoded, listed),
            )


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


def _listed(tags: Sequence[str], segment_file: FilePath) -> Indices:
    wanted = set(read_tag_list(segment_file))
    entries = np.flatnonzero(np.fromiter(map(wanted.__contains__, tags), bool, len(tags)))
    if not len(entries):
        raise UserError(
            f"segment_file {segment_file} matches no sequence. It lists {examples(sorted(wanted))}, "
            f"while the index has tags such as {examples(tags[:3])}. Correct the list."
        )
    if unknown := sorted(wanted.difference(tags)):
        log.warning("%d tags of segment_file %s match no sequence: %s.", len(unknown), segment_file, examples(unknown))
    return entries


def _random_subset(entries: Indices, size: Any, seed: Any) -> Indices:
    if not isinstance(size, numbers.Real) or not float(size) > 0 or (float(size) > 1 and float(size) % 1):
        raise UserError(f"fixed_random_subset is {size!r}. Use a count, or a fraction above 0 and up to 1.0.")
    if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**32:
        raise UserError(f"fixed_random_subset_seed is {seed!r}. Use a whole number that is 0 or more.")
    is_fraction = not isinstance(size, numbers.Integral) and float(size) <= 1
    count = int(len(entries) * float(size)) if is_fraction else int(float(size))
    if not count:
        raise UserError(f"fixed_random_subset={size} leaves none of the {len(entries)} sequences. Raise it.")
    return entries[np.random.RandomState(int(seed)).permutation(len(entries))[:count]]
