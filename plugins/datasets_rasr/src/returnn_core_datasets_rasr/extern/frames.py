"""The data keys that have a value for each frame: features and classes."""

import math
from collections.abc import Mapping

import numpy as np

from returnn_core import BadSequenceError, Stream, UserError
from returnn_core.kit import Array, FrameWindow, whole_number
from returnn_core_datasets_rasr.extern.messages import Segment


class FrameKeys:
    def __init__(self, input_stddev: float, reduce_target_factor: int, window: int) -> None:
        if not isinstance(input_stddev, int | float | np.number) or not 0 < input_stddev < math.inf:
            raise UserError(f"input_stddev is {input_stddev!r}. Use a number above 0.")
        self._stddev = np.float32(input_stddev)
        self._factor = whole_number(reduce_target_factor, "reduce_target_factor", 1)
        self._window = FrameWindow(window)

    def streams(self, first: Segment) -> dict[str, Stream]:
        streams = {"data": self._window.widen(Stream("float32", shape=first.features.shape[1:]))}
        if first.alignment is not None:
            streams["classes"] = Stream("int32", sparse=True, dim=first.class_count)
        return streams

    def arrays(self, segment: Segment, streams: Mapping[str, Stream]) -> dict[str, Array]:
        arrays = {"data": self._features(segment, streams["data"])}
        if "classes" in streams:
            arrays["classes"] = self._classes(segment, streams["classes"])
        return arrays

    def _features(self, segment: Segment, stream: Stream) -> Array:
        length, dim = segment.features.shape
        if length == 0:
            return np.zeros((0, stream.dim or 0), np.float32)
        if dim * self._window.size != stream.dim:
            raise BadSequenceError(
                f"Its features give the dim {dim * self._window.size}, but the first segment's gave {stream.dim}. "
                "Use one feature extraction for the whole corpus."
            )
        return self._window.stack(segment.features / self._stddev)

    def _classes(self, segment: Segment, stream: Stream) -> Array:
        classes = segment.alignment
        if classes is None:
            raise BadSequenceError("It has no alignment, while the first segment has one. Leave it out, or align it.")
        expected = math.ceil(len(segment.features) / self._factor)
        if len(classes) != expected:
            raise BadSequenceError(
                f"Its alignment has {len(classes)} items, but {len(segment.features)} frames need {expected} with "
                f"reduce_target_factor={self._factor}. Correct the factor, or use the alignment of these features."
            )
        count = stream.dim or 2**31
        if classes.max(initial=0) >= count:
            raise BadSequenceError(
                f"Its alignment has the class {classes.max()}, but there are only {count}. "
                "Check the state tying and trainer-output-dimension in RASR's config."
            )
        return classes.astype(np.int32)
