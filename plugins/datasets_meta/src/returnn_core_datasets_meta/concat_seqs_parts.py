"""How ConcatSeqsDataset adjusts the parts of a long sequence and joins them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core import BadSequenceError, Seq, Stream, UserError
from returnn_core.kit import Array, Indices, log, suggest, whole_number
from returnn_core_datasets_meta.members import checked_dict, is_pair

_POSTFIX = "remove_in_between_postfix"
_REPEAT = "repeat_in_between_last_frame_up_to_multiple_of"
_FIT = "pad_narrow_data_to_multiple_of_target_len"


class Joiner:
    def __init__(self, name: str, streams: Mapping[str, Stream], postfix: Any, repeat: Any, fit: Any) -> None:
        self._name, self._streams = name, streams
        timed = [key for key, stream in streams.items() if stream.has_time]
        for key, stream in streams.items():
            if not stream.has_time and stream.dtype != "string":
                raise UserError(f"The key {key!r} has no time axis to join along. Leave it out with a MetaDataset.")
        self._postfix = checked_dict(postfix, _POSTFIX, "{key: label id}", timed)
        repeat = checked_dict(repeat, _REPEAT, "{key: multiple}", timed)
        self._repeat = {key: whole_number(multiple, _REPEAT, 1) for key, multiple in repeat.items()}
        self._fit: dict[str, tuple[str, int]] = {}
        for key, entry in checked_dict(fit, _FIT, "{key: (target key, multiple)}", timed).items():
            if not is_pair(entry):
                raise UserError(
                    f"{_FIT} has the entry {key!r}: {entry!r}. Write it as {{key: (target key, multiple)}}."
                )
            if entry[0] not in timed:
                raise UserError(f"{_FIT} names the unknown target key {entry[0]!r}. {suggest(entry[0], timed)}")
            self._fit[key] = (entry[0], whole_number(entry[1], f"The multiple in {_FIT}", 1))
        self._ratio_reported = False

    def join(self, tag: str, parts: Sequence[Seq]) -> Seq:
        data = {}
        for key, stream in self._streams.items():
            if stream.has_time:
                data[key] = np.concatenate([*(self._adjusted(part, key) for part in parts[:-1]), parts[-1].data[key]])
            else:
                data[key] = np.array(" ".join(str(part.data[key]) for part in parts))
        if self._fit and not self._ratio_reported:
            for part in parts:
                self._check_ratio(part)
        return Seq(tag, data)

    def lengths(self, of_parts: Mapping[str, Array], bounds: Indices) -> dict[str, Array]:
        """The joined lengths. Sequence i consists of the parts from `bounds[i]` up to `bounds[i + 1]`."""
        joined, last = {}, bounds[1:] - 1
        for key, stored in of_parts.items():
            lengths = stored.astype(np.int64) - (key in self._postfix)
            lengths += -lengths % self._repeat.get(key, 1)
            if key in self._fit:
                target, multiple = self._fit[key]
                if target not in of_parts:
                    continue
                lengths = of_parts[target].astype(np.int64) * multiple
            lengths[last] = stored[last]
            joined[key] = np.diff(np.concatenate([[0], np.cumsum(lengths)])[bounds])
        return joined

    def _adjusted(self, part: Seq, key: str) -> Array:
        array = part.data[key]
        if key in self._postfix:
            if not len(array) or not np.all(array[-1] == self._postfix[key]):
                raise BadSequenceError(
                    f"{key!r} of {part.tag!r} ends in {array[-1:].tolist()}, not in {self._postfix[key]}. "
                    f"Correct {_POSTFIX} or the data."
                )
            array = array[:-1]
        if key in self._repeat:
            array = _resized(array, len(array) + -len(array) % self._repeat[key])
        if key in self._fit:
            target, multiple = self._fit[key]
            if not len(array) and len(part.data[target]):
                raise BadSequenceError(
                    f"{key!r} of {part.tag!r} is empty, so {_FIT} has no frame to repeat. Remove it."
                )
            array = _resized(array, len(part.data[target]) * multiple)
        return array

    def _check_ratio(self, part: Seq) -> None:
        """Subsampling loses a frame or two at the edges. More than that suggests a wrong multiple."""
        for key, (target, multiple) in self._fit.items():
            length, target_length = len(part.data[key]), len(part.data[target])
            if abs(length - multiple * target_length) > 2 * multiple and not self._ratio_reported:
                self._ratio_reported = True
                log.warning(
                    "Dataset %r: %r has %d frames of %r and %d of %r, far from %d to 1. Check %s.",
                    self._name, part.tag, length, key, target_length, target, multiple, _FIT,
                )  # fmt: skip


def _resized(array: Array, length: int) -> Array:
    """Cut at the end, or continued with the last frame."""
    if length <= len(array):
        return array[:length]
    return array.take(np.arange(length), axis=0, mode="clip")
