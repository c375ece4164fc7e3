"""The base vocabulary, which looks up words."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np

from returnn_core._errors import UserError, check_options, suggest
from returnn_core._files.literal import read_literal
from returnn_core._files.text import FilePath
from returnn_core._logs import log
from returnn_core._plugins.registry import get_registry
from returnn_core._vocab.files import check_ids, read_vocab_file

_UNSET: Any = ...
_SPECIAL = ("unknown_label", "bos_label", "eos_label", "pad_label", "control_symbols", "user_defined_symbols")


class Vocabulary:
    """Turns text into ids. Subclasses override `split`, or `encode` if they do not work by looking up labels."""

    separator = " "
    is_random = False  # Whether `encode` draws from its generator.

    def __init__(
        self,
        vocab_file: FilePath | None = None,
        *,
        unknown_label: str | int | None = _UNSET,
        bos_label: str | int | None = None,
        eos_label: str | int | None = None,
        pad_label: str | int | None = None,
        control_symbols: Mapping[str, str | int] | None = None,
        user_defined_symbols: Mapping[str, str | int] | None = None,
        special_symbols_via_file: FilePath | None = None,
        num_labels: int | None = None,
        seq_postfix: Sequence[int] | None = None,
        labels: Sequence[str] | Mapping[str, int] | Callable[[], Sequence[str]] | None = None,
        single_whitespace_split: bool = False,
    ) -> None:
        self.vocab_file, self.single_whitespace_split = vocab_file, single_whitespace_split
        self._origin = str(vocab_file) if labels is None else "the list of labels"
        self.vocab = self._read_ids(vocab_file, labels)
        by_id = {index: label for label, index in sorted(self.vocab.items())}  # Of two labels, the later one stays.
        self.labels = [by_id[index] for index in range(len(by_id))]
        self.num_labels = len(self.labels)
        if num_labels not in (None, self.num_labels):
            raise UserError(f"num_labels is {num_labels}, but {self._origin} has {self.num_labels}. Correct it.")

        special = _read_special_symbols(special_symbols_via_file)
        if unknown_label is _UNSET:
            unknown_label = special.get("unknown_label", "UNK")
        self.unknown_label_id = self._special_id("unknown_label", unknown_label)
        self.unknown_label = None if self.unknown_label_id is None else self.labels[self.unknown_label_id]
        self.bos_label_id, self.eos_label_id, self.pad_label_id = (
            self._special_id(option, special.get(option) if label is None else label)
            for option, label in (("bos_label", bos_label), ("eos_label", eos_label), ("pad_label", pad_label))
        )
        self.control_symbol_ids, self.user_defined_symbol_ids = (
            self._named_ids(option, special.get(option)) | self._named_ids(option, named)
            for option, named in (("control_symbols", control_symbols), ("user_defined_symbols", user_defined_symbols))
        )
        if not isinstance(seq_postfix, list | tuple | None) or not all(
            isinstance(index, numbers.Integral) for index in seq_postfix or ()
        ):
            raise UserError(f"seq_postfix is {seq_postfix!r}. Use a list of ids.")
        self.seq_postfix = [int(index) for index in seq_postfix or ()]
        self.set_random_seed(0)

    @classmethod
    def create_vocab(cls, **options: Any) -> Vocabulary:
        """Build the class that `options["class"]` names."""
        chosen = options.pop("class", None) or ("BytePairEncoding" if "bpe_file" in options else cls)
        factory = get_registry().load("vocabularies", chosen) if isinstance(chosen, str) else chosen
        check_options(factory, options, factory.__name__)
        vocabulary: Vocabulary = factory(**options)
        return vocabulary

    @classmethod
    def create_vocab_from_labels(cls, labels: Sequence[str], **options: Any) -> Self:
        options.setdefault("unknown_label", None)
        return cls(labels=labels, **options)

    def split(self, text: str, random_state: np.random.RandomState) -> Iterable[str]:
        """The labels that make up `text`, known or not."""
        return self._split_at_single_spaces(text) if self.single_whitespace_split else text.split()

    def encode(self, text: str, random_state: np.random.RandomState | None = None) -> list[int]:
        """The ids of `text`, with `seq_postfix`. Safe in threads, if random vocabularies get a generator."""
        return self.get_seq_indices(self.split(text, random_state or self._random_state)) + self.seq_postfix

    def get_seq(self, sentence: str) -> list[int]:
        return self.encode(sentence)

    def get_seq_indices(self, seq: Iterable[str]) -> list[int]:
        ids, unknown = self.vocab, self.unknown_label_id
        if unknown is not None:
            return [ids.get(label, unknown) for label in seq]
        try:
            return [ids[label] for label in seq]
        except KeyError as error:
            raise UserError(f"{error} is not in {self._origin}. Add it, or set unknown_label.") from None

    def get_seq_labels(self, seq: Iterable[int]) -> str:
        return self.separator.join(self.labels[index] for index in seq)

    def label_to_id(self, label: str, default: Any = KeyError) -> Any:
        return self.vocab[label] if default is KeyError else self.vocab.get(label, default)

    def id_to_label(self, idx: int, default: Any = KeyError) -> Any:
        if 0 <= idx < self.num_labels:
            return self.labels[idx]
        if default is KeyError:
            raise KeyError(idx)
        return default

    def set_random_seed(self, seed: int) -> None:
        self._random_state = np.random.RandomState(seed)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {self.num_labels} labels from {self._origin}>"

    def _read_ids(self, vocab_file: FilePath | None, labels: Any) -> dict[str, int]:
        if labels is None:
            if vocab_file is None:
                raise UserError("A vocabulary needs either vocab_file or labels. Give one of them.")
            return read_vocab_file(vocab_file)
        if vocab_file is not None:
            log.warning("A vocabulary has both labels and vocab_file, so %s is not read.", vocab_file)
        if isinstance(labels, Mapping):
            return check_ids(dict(labels), "labels")
        labels = labels() if callable(labels) else labels
        if not isinstance(labels, Iterable):
            raise UserError(f"labels is {labels!r}. Give a list of labels, or name a file in vocab_file.")
        listed = list(labels)
        ids = {label: index for index, label in enumerate(listed)}
        for index, label in enumerate(listed):
            if ids[label] != index:
                raise UserError(f"labels has {label!r} at both {index} and {ids[label]}. Remove one.")
        return check_ids(ids, "labels")

    def _named_ids(self, option: str, named: Mapping[str, str | int] | None) -> dict[str, int | None]:
        if not isinstance(named, Mapping | None):
            raise UserError(f"{option} is {named!r:.80}. Use a dict from a name to a label or an id.")
        return {name: self._special_id(option, label) for name, label in (named or {}).items()}

    def _special_id(self, option: str, label: str | int | None) -> int | None:
        if label is None or label == -1:  # SentencePiece writes -1 for "none".
            return None
        if isinstance(label, numbers.Integral) and 0 <= int(label) < self.num_labels:
            return int(label)
        if isinstance(label, str) and label in self.vocab:
            return self.vocab[label]
        alike = [known for known in self.vocab if str(label).strip("<>[]").lower() in known.lower()][:100]
        hint = f" {suggest(label, alike)}" if alike else ""
        raise UserError(f"{option} is {label!r}, which is not in {self._origin}. Name another label, or None.{hint}")

    @cached_property
    def _most_spaces_in_a_label(self) -> int:
        return max(label.count(" ") for label in self.labels)

    def _split_at_single_spaces(self, text: str) -> list[str]:
        words, pieces, start = text.split(" "), [], 0
        while start < len(words):
            candidates = accumulate(words[start : start + self._most_spaces_in_a_label + 1], "{} {}".format)
            piece = min(candidates, key=lambda label: self.vocab.get(label, self.num_labels))
            if piece or piece in self.vocab:
                pieces.append(piece)
            start += piece.count(" ") + 1
        return pieces


def _read_special_symbols(path: FilePath | None) -> dict[str, Any]:
    special = read_literal(path) if path else {}
    if not isinstance(special, dict):
        raise UserError(f"{path} does not hold a dict. Write it as {{'unknown_label': '<unk>', ...}}.")
    for name in special.keys() - set(_SPECIAL):
        raise UserError(f"{path} has the unknown entry {name!r}. {suggest(name, _SPECIAL)}")
    return special
