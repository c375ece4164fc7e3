"""One data key of a SprintCacheDataset: its options, its archives, and how an entry becomes an array."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from returnn_core import BadSequenceError, Stream, UserError
from returnn_core.kit import Array, Indices, check_options, examples, suggest
from returnn_core_datasets_rasr.alignment_batches import MIN_BATCH, AlignmentBatch, decode_batch
from returnn_core_datasets_rasr.alignments import decode_alignment
from returnn_core_datasets_rasr.allophones import AllophoneLabeling
from returnn_core_datasets_rasr.features import decode_features
from returnn_core_datasets_rasr.segments import Segments

T = TypeVar("T")

_MAX_BATCH_BYTES = 64 << 20
_MAX_TRIES = 10  # Entries that may be damaged before one shows what the archives hold.


class FeatureStream:
    def __init__(self, segments: Segments) -> None:
        self.segments = segments
        self._dim = _first_result(segments, lambda content: decode_features(content).frames.shape[1] or None)
        self.stream = Stream("float32", shape=(self._dim,))

    def read(self, indices: Indices) -> list[Array]:
        return [self.segments.read(index, self._decode) for index in indices.tolist()]

    def _decode(self, content: bytes) -> Array:
        frames = decode_features(content).frames
        if len(frames) == 0:
            return np.zeros((0, self._dim or 0), np.float32)
        if frames.shape[1] != self._dim:
            raise BadSequenceError(
                f"Its frames have {frames.shape[1]} values, but those of the first entry have {self._dim}. "
                "Use archives of one feature extraction."
            )
        return frames


class AlignmentStream:
    def __init__(self, segments: Segments, labeling: AllophoneLabeling) -> None:
        self.segments = segments
        self._labeling = labeling
        self.stream = Stream(_class_dtype(labeling.num_labels), sparse=True, dim=labeling.num_labels)
        _first_result(segments, decode_alignment)  # Finds a feature cache in this place before an epoch starts.

    def read(self, indices: Indices) -> list[Array]:
        if len(indices) >= MIN_BATCH and self.segments.sizes[indices].sum() <= _MAX_BATCH_BYTES:
            with suppress(BadSequenceError):  # Reading one by one names the entry.
                batch = decode_batch(self.segments.contents(indices))
                if batch is not None:
                    return self._batch_classes(batch)
        return [self.segments.read(index, self._decode) for index in indices.tolist()]

    def _batch_classes(self, batch: AlignmentBatch) -> list[Array]:
        classes = self._labeling.classes(batch.emissions).astype(self.stream.dtype).repeat(batch.repeats)
        return [classes[start:stop] for start, stop in pairwise([0, *batch.counts.cumsum().tolist()])]

    def _decode(self, content: bytes) -> Array:
        alignment = decode_alignment(content)
        soft = alignment.weights != 1
        if soft.any():
            item = soft.argmax()
            raise BadSequenceError(
                f"Frame {alignment.times[item]} has the weight {alignment.weights[item]:g}. "
                "Use a Viterbi alignment, whose weights are all 1."
            )
        if alignment.tied:
            return self._checked_classes(alignment.emissions).astype(self.stream.dtype)
        return self._labeling.classes(alignment.emissions).astype(self.stream.dtype)

    def _checked_classes(self, classes: Array) -> Array:
        remedy = "Give the state_tying_file that the alignment was made with."
        if self._labeling.state_tying is None:
            raise BadSequenceError(f"It holds tied classes, from which no phonemes follow. {remedy}")
        count = self._labeling.num_labels
        if classes.max(initial=0) >= count:
            raise BadSequenceError(f"It holds the class {classes.max()}, but the state tying has {count}. {remedy}")
        return classes


def open_stream(key: str, options: Any) -> FeatureStream | AlignmentStream:
    if not isinstance(options, Mapping):
        raise UserError(f"Got {options!r:.80}. Write it as {{'filename': ...}}.")
    check_options(lambda filename, data_type=None, allophone_labeling=None: None, options, "A stream")
    labeling = options.get("allophone_labeling")
    data_type = options.get("data_type") or _default_data_type(key, labeling)
    if data_type == "feat":
        return FeatureStream(_segments(options["filename"]))
    if data_type == "align":
        return AlignmentStream(_segments(options["filename"]), _labeling(labeling))
    raise UserError(f"data_type is {data_type!r}. {suggest(data_type, ['feat', 'align'])}")


def _default_data_type(key: str, labeling: Any) -> str:
    if key == "classes" or (key != "data" and labeling):
        return "align"
    return "feat"


def _segments(filename: Any) -> Segments:
    paths = filename if isinstance(filename, list | tuple) else [filename]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UserError(f"filename is {filename!r:.80}. Name an archive or a bundle, or give a list of them.")
    segments = Segments(paths)
    if not segments.names:
        raise UserError(f"There are no segments in {examples(list(map(os.fspath, paths)))}. Check RASR's log.")
    return segments


def _labeling(options: Any) -> AllophoneLabeling:
    if isinstance(options, AllophoneLabeling):
        return options
    if not isinstance(options, Mapping):
        raise UserError(
            "An alignment needs allophone_labeling. "
            "Give a dict with silence_phone, allophone_file, and state_tying_file or phoneme_file."
        )
    check_options(AllophoneLabeling, options, "allophone_labeling")
    return AllophoneLabeling(**options)


def _class_dtype(count: int) -> str:
    if count < 2**7:
        return "int8"
    if count < 2**15:
        return "int16"
    return "int32"


def _first_result(segments: Segments, decode: Callable[[bytes], T | None]) -> T | None:
    """The first result other than None. Damaged entries are left for their epoch, which may skip them."""
    errors = []
    for index in map(int, np.flatnonzero(segments.sizes)):
        try:
            result = segments.read(index, decode)
        except BadSequenceError as error:
            errors.append(error)
            if len(errors) == _MAX_TRIES:
                break
            continue
        if result is not None:
            return result
    if errors:
        raise UserError(str(errors[0]))
    return None
