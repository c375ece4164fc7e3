"""The data keys that are made of a segment's orthography and speaker."""

import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from returnn_core import BadSequenceError, Stream, UserError, Vocabulary
from returnn_core.kit import Array, error_context, log, suggest, text_processor, whole_number
from returnn_core_datasets_rasr.extern.messages import Segment
from returnn_core_datasets_rasr.lines import read_numbering

_TEXT_KEYS = ("orth", "speaker_name")
_BYTES = Stream("uint8", sparse=True, dim=256, labels=[chr(byte) for byte in range(256)])


class TextKeys:
    def __init__(self, bpe: Any, orth_vocab: Any, post_process: Any, target_maps: Any, final_zero: bool) -> None:
        self._vocabularies: dict[str, Vocabulary] = {}
        if bpe:
            self._vocabularies["bpe"] = _vocabulary(bpe, "bpe", {"class": "BytePairEncoding"})
        if orth_vocab:
            self._vocabularies["orth_classes"] = _vocabulary(orth_vocab, "orth_vocab", {})
        self._post_process = text_processor(post_process)
        if not isinstance(target_maps, Mapping | None):
            raise UserError(f"target_maps is {target_maps!r:.80}. Write it as {{key: {{text: id}} or a file}}.")
        self._maps = {key: _target_map(key, given) for key, given in (target_maps or {}).items()}
        self._final_zero = final_zero

    def streams(self, present: Collection[str]) -> dict[str, Stream]:
        """The streams, if segments have the texts `present`."""
        if self._vocabularies and "orth" not in present:
            raise UserError(
                "bpe and orth_vocab need an orthography, but RASR's first segment has none. "
                "Use action = python-control, or the target-mode target-generic or target-segment-orth."
            )
        for key in self._maps.keys() - set(present):
            log.warning("target_maps has the key %r, but RASR's first segment has no such text.", key)
        streams = {}
        for key in present:
            if key in self._maps:
                ids = self._maps[key].values()
                streams[key] = Stream("int32", sparse=True, dim=max(len(ids), max(ids) + 1))
                continue
            streams[key] = _BYTES
            if self._final_zero:
                streams[key + "0"] = _BYTES
        for key, vocabulary in self._vocabularies.items():
            streams[key] = Stream("int32", sparse=True, dim=vocabulary.num_labels, labels=vocabulary.labels)
        return streams

    def arrays(self, segment: Segment, keys: Collection[str], random_state: np.random.RandomState) -> dict[str, Array]:
        """The arrays for those of the dataset's `keys` that come from texts."""
        texts = {key: self._text(segment, key) for key in _TEXT_KEYS if key in keys}
        arrays: dict[str, Array] = {}
        for key, text in texts.items():
            if key in self._maps:
                arrays[key] = np.full(len(segment.features), self._mapped(key, text), np.int32)
                continue
            arrays[key] = np.array(bytearray(text.encode()), np.uint8)
            if self._final_zero:
                arrays[key + "0"] = np.append(arrays[key], np.uint8(0))
        for key, vocabulary in self._vocabularies.items():
            try:
                arrays[key] = np.array(vocabulary.encode(texts["orth"], random_state), np.int32)
            except UserError as error:
                raise BadSequenceError(str(error)) from None
        return arrays

    def _text(self, segment: Segment, key: str) -> str:
        raw = segment.texts.get(key, b"")  # A segment without speech has no orthography.
        try:
            text = raw.decode().strip()
        except UnicodeDecodeError:
            raise BadSequenceError(
                f"Its {key} {raw!r:.80} is not UTF-8. Set the encoding in RASR's config to UTF-8."
            ) from None
        if key == "orth":
            return self._post_process(text)
        return text

    def _mapped(self, key: str, text: str) -> int:
        if text not in self._maps[key]:
            raise BadSequenceError(f"target_maps[{key!r}] does not list {text!r}. Add it.")
        return self._maps[key][text]


def _vocabulary(given: Any, option: str, defaults: Mapping[str, Any]) -> Vocabulary:
    if isinstance(given, Vocabulary):
        return given
    if not isinstance(given, Mapping):
        raise UserError(f"{option} is {given!r:.80}. Use a vocabulary, or a dict that describes one.")
    with error_context(option):
        return Vocabulary.create_vocab(**{**defaults, **given})


def _target_map(key: str, given: Any) -> dict[str, int]:
    if key not in _TEXT_KEYS:
        raise UserError(f"target_maps has the key {key!r}, which is not a text. {suggest(key, _TEXT_KEYS)}")
    if isinstance(given, str | os.PathLike):
        return read_numbering(given)
    if not isinstance(given, Mapping) or not given:
        raise UserError(f"target_maps[{key!r}] is {given!r:.80}. Use {{text: id}}, or a file with a text on each line.")
    return {text: whole_number(index, f"target_maps[{key!r}][{text!r}]", 0) for text, index in given.items()}
