"""TextDictDataset: texts or n-best lists by tag, as a search writes them."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core import BadSequenceError, EpochContext, Seq, Stream, UserError, Vocabulary
from returnn_core.kit import Array, FilePath, FileStamp, Indices, read_literal, suggest
from returnn_core_datasets_text.encoding import open_vocabulary, random_states

_FORMATS = {"single": "a text", "list_with_scores": "a list of one or more (score, text) pairs"}

_Hypotheses = Sequence[tuple[float, str]]


class TextDictDataset:
    """A `Source` over a Python literal from tag to a text, or to a list of `(score, text)`."""

    def __init__(
        self, *, filename: FilePath, vocab: Vocabulary | Mapping[str, Any], item_format: str = "list_with_scores"
    ) -> None:
        if str(item_format) not in _FORMATS:
            raise UserError(f"There is no item_format {item_format!r}. {suggest(item_format, _FORMATS)}")
        self._filename = filename
        self._scored = item_format == "list_with_scores"
        self.vocab = open_vocabulary(vocab, "vocab")
        self._stamp = FileStamp(filename)
        items = read_literal(filename)
        if not isinstance(items, dict) or not items:
            raise UserError(f"{filename} holds no texts. Write a dict from each tag to {_FORMATS[item_format]}.")
        self._tags = list(items)
        self._hypotheses = [self._checked(tag, item, item_format) for tag, item in items.items()]
        labels = Stream("int32", sparse=True, dim=self.vocab.num_labels, labels=self.vocab.labels)
        self.streams = {"data": labels}
        if self._scored:
            self.streams |= {"data_flat": labels, "data_seq_lens": Stream("int32"), "scores": Stream("float32")}

    def __len__(self) -> int:
        return len(self._tags)

    def tags(self) -> Sequence[str]:
        return self._tags

    def sort_lengths(self) -> Array:
        return np.array([sum(len(text) for _, text in hypotheses) for hypotheses in self._hypotheses])

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        self._stamp.check()  # Our copy is whole, but a worker or a resumed run would read the new file.
        generators = random_states(self.vocab, [self._tags[index] for index in indices.tolist()], epoch)
        return [self._seq(index, generator) for index, generator in zip(indices.tolist(), generators, strict=True)]

    def _seq(self, index: int, generator: np.random.RandomState | None) -> Seq:
        tag, hypotheses = self._tags[index], self._hypotheses[index]
        try:
            encoded = [np.array(self.vocab.encode(text, generator), np.int32) for _, text in hypotheses]
        except UserError as error:
            raise BadSequenceError(f"{self._filename}, entry {tag!r}: {error}") from None
        scores = [score for score, _ in hypotheses]
        data: dict[str, Array] = {"data": encoded[max(range(len(scores)), key=scores.__getitem__)]}
        if self._scored:
            data["data_flat"] = np.concatenate(encoded)
            data["data_seq_lens"] = np.array([len(ids) for ids in encoded], np.int32)
            data["scores"] = np.array(scores, np.float32)
        return Seq(tag, data)

    def _checked(self, tag: object, item: Any, item_format: str) -> _Hypotheses:
        if not isinstance(tag, str):
            raise UserError(f"{self._filename}: the tag {reprlib.repr(tag)} is not a string. Put it in quotes.")
        found = _format_of(item)
        if found != item_format:
            remedy = f"Set item_format={found!r}." if found else "Correct it."
            raise UserError(
                f"{self._filename}, entry {tag!r}: expected {_FORMATS[item_format]}, "
                f"found {reprlib.repr(item)}. {remedy}"
            )
        if self._scored:
            return list(item)
        return [(0.0, item)]


def _format_of(item: object) -> str | None:
    match item:
        case str():
            return "single"
        case [_, *_] if all(map(_is_scored_text, item)):
            return "list_with_scores"
    return None


def _is_scored_text(entry: object) -> bool:
    match entry:
        case [int() | float(), str()]:
            return True
    return False
