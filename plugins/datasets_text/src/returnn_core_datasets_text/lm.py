"""LmDataset: one sequence of labels per line of text."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core import BadSequenceError, EpochContext, Seq, Stream, UserError, Vocabulary
from returnn_core.kit import (
    Array,
    FilePath,
    Indices,
    also_checking,
    check_options,
    data_threads,
    error_context,
    log,
    text_processor,
)
from returnn_core_datasets_text.encoding import open_vocabulary, random_states
from returnn_core_datasets_text.file_list import Paths
from returnn_core_datasets_text.orthography import Orthography
from returnn_core_datasets_text.phones import PhoneSeqGenerator
from returnn_core_datasets_text.sentence_pieces import SentencePieces
from returnn_core_datasets_text.text_corpus import TextCorpus

_CHECKED_AT_ONCE = 1 << 14


class LmDataset:
    """A `Source` over text or Bliss files. A vocabulary, a lexicon or a symbol file turns each line into labels."""

    target_keys = ("data",)

    def __init__(
        self,
        corpus_file: Paths | Callable[[], Paths],
        *,
        use_cache_manager: bool = False,
        skip_empty_lines: bool = True,
        seq_list_file: Paths | None = None,
        tag_prefix: str | None = None,
        orth_post_process: Any = None,
        orth_vocab: Vocabulary | Mapping[str, Any] | None = None,
        orth_symbols_file: FilePath | None = None,
        orth_symbols_map_file: FilePath | None = None,
        orth_replace_map_file: FilePath | None = None,
        word_based: bool = False,
        word_end_symbol: str | None = None,
        seq_end_symbol: str | None = "[END]",
        unknown_symbol: str | None = "[UNKNOWN]",
        auto_replace_unknown_symbol: bool = False,
        log_auto_replace_unknown_symbols: int = 10,
        error_on_invalid_seq: bool = True,
        log_skipped_seqs: int = 10,
        add_delayed_seq_data: bool = False,
        delayed_seq_data_start_symbol: str = "[START]",
        dtype: str | None = None,
        phone_info: Mapping[str, Any] | None = None,
        add_random_phone_seqs: int = 0,
        parse_orth_opts: Any = None,
    ) -> None:
        _refuse(
            "is not supported. Prepare the text with orth_post_process, or beforehand.",
            add_random_phone_seqs=add_random_phone_seqs,
            parse_orth_opts=parse_orth_opts,
        )
        if sum(map(bool, (orth_vocab, orth_symbols_file, orth_symbols_map_file, phone_info))) != 1:
            raise UserError(
                "LmDataset needs exactly one of orth_vocab, orth_symbols_file, orth_symbols_map_file and phone_info."
            )
        if orth_vocab or phone_info:
            _refuse(
                "does not go with orth_vocab or phone_info. Use orth_post_process, or a vocabulary's unknown_label.",
                orth_replace_map_file=orth_replace_map_file,
                auto_replace_unknown_symbol=auto_replace_unknown_symbol,
            )
        self.vocab: Vocabulary
        if phone_info:
            if word_end_symbol or seq_end_symbol not in (None, "", "[END]"):
                log.warning("LmDataset adds no end symbols with phone_info. For one, set its extra_end_lemma.")
            self.vocab = _phone_generator(phone_info)
        elif orth_vocab:
            if word_end_symbol or seq_end_symbol not in (None, "", "[END]"):
                log.warning("LmDataset adds no end symbols with orth_vocab. For one, set the vocabulary's seq_postfix.")
            with also_checking(lambda: TextCorpus(corpus_file, seq_list_file, "", skip_empty_lines, False)):
                self.vocab = open_vocabulary(orth_vocab, "orth_vocab")
        else:
            self.vocab = Orthography(
                orth_symbols_file or orth_symbols_map_file or "",
                has_ids=bool(orth_symbols_map_file),
                replace_map_file=orth_replace_map_file,
                word_based=word_based,
                word_end_symbol=word_end_symbol,
                seq_end_symbol=seq_end_symbol,
                replace_unknown=auto_replace_unknown_symbol,
                unknown_symbol=unknown_symbol,
                unknown_to_log=_log_limit(log_auto_replace_unknown_symbols),
            )
        self._process = text_processor(orth_post_process)
        self._skips_invalid = not error_on_invalid_seq
        self._skipped_to_log = _log_limit(log_skipped_seqs)
        self._threads = data_threads()
        self._dtype = _label_dtype(dtype, self.vocab)
        stream = Stream(self._dtype, sparse=True, dim=self.vocab.num_labels, labels=self.vocab.labels)
        self.streams = {"data": stream}
        self._start = None
        if add_delayed_seq_data:
            self._start = np.array([_start_id(self.vocab, delayed_seq_data_start_symbol)], self._dtype)
            self.streams["delayed"] = stream
        if tag_prefix is None:
            tag_prefix = "line-"
        self._corpus = TextCorpus(corpus_file, seq_list_file, tag_prefix, skip_empty_lines, use_cache_manager)

    def __len__(self) -> int:
        return len(self._corpus)

    def tags(self) -> Sequence[str]:
        return self._corpus.tags

    def fingerprint(self) -> list[int]:
        return self._corpus.fingerprint()

    def sort_lengths(self) -> Array:
        return self._corpus.byte_lengths()

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        tags = self._corpus.tags.take(indices)
        numbers = indices.tolist()
        texts = list(map(self._text, numbers, self._corpus.read(indices)))
        encoded: Iterable[Array | list[int]]
        if type(self.vocab) is SentencePieces and not self.vocab.is_random:  # A subclass may encode in its own way.
            encoded = self.vocab.encode_many(texts, self._threads)
        else:
            encoded = map(self._encode, numbers, texts, random_states(self.vocab, tags, epoch))
        seqs = [Seq(tag, {"data": np.array(ids, self._dtype)}) for tag, ids in zip(tags, encoded, strict=True)]
        if self._start is not None:
            for seq in seqs:
                seq.data["delayed"] = np.concatenate([self._start, seq.data["data"]])[:-1]
        return seqs

    def keep(self, indices: Indices) -> Indices:
        """With `error_on_invalid_seq=False`, only the lines that can be encoded."""
        if not self._skips_invalid:
            return indices
        valid = np.ones(len(indices), bool)
        skipped = 0
        generator = np.random.RandomState(0)
        for first in range(0, len(indices), _CHECKED_AT_ONCE):
            for position, line in enumerate(self._corpus.read(indices[first : first + _CHECKED_AT_ONCE]), first):
                index = int(indices[position])
                try:
                    self._encode(index, self._text(index, line), generator)
                except BadSequenceError as error:
                    valid[position] = False
                    skipped += 1
                    if skipped <= self._skipped_to_log:
                        log.warning("Skipping %s", error)
        if skipped:
            log.warning("LmDataset skips %d of the %d lines of this epoch as invalid.", skipped, len(indices))
        return indices[valid]

    def _text(self, index: int, line: bytes) -> str:
        try:
            text = line.decode()
        except UnicodeDecodeError:
            raise BadSequenceError(f"{self._corpus.place(index)}: not UTF-8 text. Save the file as UTF-8.") from None
        try:
            return self._process(text.strip())
        except UserError as error:
            raise BadSequenceError(f"{self._corpus.place(index)}: {error}") from None

    def _encode(self, index: int, text: str, generator: np.random.RandomState | None) -> list[int]:
        try:
            return self.vocab.encode(text, generator)
        except UserError as error:
            raise BadSequenceError(f"{self._corpus.place(index)}: {error}") from None


def _phone_generator(phone_info: Mapping[str, Any]) -> PhoneSeqGenerator:
    if not isinstance(phone_info, Mapping):
        raise UserError(f"phone_info is {phone_info!r:.80}. Use a dict such as {{'lexicon_file': ...}}.")
    check_options(PhoneSeqGenerator, phone_info, "phone_info")
    with error_context("phone_info"):
        return PhoneSeqGenerator(**phone_info)


def _refuse(reason: str, **options: Any) -> None:
    for name, value in options.items():
        if value:
            raise UserError(f"The option {name!r} of LmDataset {reason}")


def _log_limit(option: int) -> float:
    if option is True:
        return math.inf
    return option or 0


def _start_id(vocabulary: Vocabulary, symbol: str) -> int:
    if symbol not in vocabulary.vocab:
        raise UserError(f"delayed_seq_data_start_symbol is {symbol!r}, which is not in {vocabulary}. Name a label.")
    return vocabulary.vocab[symbol]


def _label_dtype(name: str | None, vocabulary: Vocabulary) -> np.dtype[Any]:
    largest = max([vocabulary.num_labels - 1, *vocabulary.seq_postfix])
    if not name or name == "signed":
        if largest < 128:
            return np.dtype(np.int8)
        if largest < 256 and name != "signed":
            return np.dtype(np.uint8)
        return np.dtype(np.int32)
    try:
        dtype = np.dtype(name)
        if np.iinfo(dtype).max >= largest:
            return dtype
    except (TypeError, ValueError):
        pass
    raise UserError(f"dtype is {name!r}. Use an integer type that holds ids up to {largest}, such as 'int32'.")
