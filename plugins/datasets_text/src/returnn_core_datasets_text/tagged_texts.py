"""Texts by tag: from the files that a search writes, and from datasets."""

import reprlib
from collections.abc import Iterable, Iterator

import numpy as np

from returnn_core import Dataset, UserError
from returnn_core.kit import Array, FilePath, error_context, parse_literal, read_text, suggest

TEXT_KEYS = ("raw", "orth", "text")


def read_texts(path: FilePath) -> dict[str, str]:
    """The texts in a Python literal `{tag: text}`, gzipped or not. Of a list of `(score, text)`, the first counts."""
    return parse_texts(read_text(path), str(path))


def parse_texts(content: str, path: str) -> dict[str, str]:
    entries = parse_literal(content, path)
    if not isinstance(entries, dict) or not entries:
        raise UserError(f"{path} holds no texts. Write a dict from each tag to its text.")
    texts = {}
    for tag, entry in entries.items():
        if not isinstance(tag, str):
            raise UserError(f"{path}: the tag {reprlib.repr(tag)} is not a string. Put it in quotes.")
        match entry:
            case str(text) | [[int() | float(), str(text)], *_]:
                texts[_join_surrogates(tag)] = _join_surrogates(text)
            case _:
                raise UserError(
                    f"{path}, entry {tag!r}: found {reprlib.repr(entry)}. Write a text, or a list of (score, text)."
                )
    return texts


def _join_surrogates(text: str) -> str:
    """JSON escapes a rare character, such as an emoji, as two halves. Python's literals leave those apart."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def dataset_texts(dataset: Dataset, key: str | None = None) -> dict[str, str]:
    """The text of each sequence in epoch 1 of an open dataset, by tag and in that epoch's order.

    `key` holds a string or UTF-8 bytes. The default is the first of `raw`, `orth` and `text` that the dataset has.
    """
    return dict(iter_texts(dataset, key, [1]))


def iter_texts(dataset: Dataset, key: str | None, epochs: Iterable[int]) -> Iterator[tuple[str, str]]:
    """The tag and the text of each sequence in these epochs."""
    if key is None:
        key = next((name for name in TEXT_KEYS if name in dataset.streams), TEXT_KEYS[0])
    if key not in dataset.streams:
        raise UserError(f"Dataset {dataset.name!r} has no key {key!r} for its texts. {suggest(key, dataset.streams)}")
    for number in epochs:
        for seq in dataset.epoch(number):
            with error_context(f"Dataset {dataset.name!r}, key {key!r} of {seq.tag!r}"):
                text = _text(np.asarray(seq.data[key]))
            yield seq.tag, text


def _text(value: Array) -> str:
    content: object
    if value.dtype == np.uint8 and value.ndim == 1:
        content = value.tobytes()
    elif value.dtype.kind in "OSU" and value.size == 1:
        content = value.item()
    else:
        raise UserError(f"found {value.dtype} of the shape {value.shape}. Name a key with strings or UTF-8 bytes.")
    if not isinstance(content, bytes):
        return str(content)
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise UserError("these bytes are not UTF-8. Name a key that holds text.") from None
