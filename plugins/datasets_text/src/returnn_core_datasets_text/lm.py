"""LmDataset: one sequence of labels per line of text."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core import BadSequenceError, EpochContext, Seq, Stream, UserError, Vocabulary
from returnn_core.kit import Array, FilePath, Indices, also_checking, log, text_processor
from returnn_core_datasets_text.encoding import open_vocabulary, random_states
from returnn_core_datasets_text.orthography import Orthography
from returnn_core_datasets_text.text_corpus import Paths, TextCorpus

_CHECKED_AT_ONCE = 1 << 14


class LmDataset:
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
        phone_info: Any = None,
        add_random_phone_seqs: int = 0,
        parse_orth_opts: Any = None,
    ) -> None:
        _refuse(
            "is not supported. Prepare the text with orth_post_process, or beforehand.",
            phone_info=phone_info,
            add_random_phone_seqs=add_random_phone_seqs,
            parse_orth_opts=parse_orth_opts,
        )
        if sum(map(bool, (orth_vocab, orth_symbols_file, orth_symbols_map_file))) != 1:
            raise UserError("LmDataset needs exactly one of orth_vocab, orth_symbols_file and orth_symbols_map_file.")
        if orth_vocab:
            _refuse(
                "does not go with orth_vocab. Use orth_post_process, or the vocabulary's unknown_label.",
                orth_replace_map_file=orth_replace_map_file,
                auto_replace_unknown_symbol=auto_replace_unknown_symbol,
            )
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
        self._skips_invalid, self._skipped_to_log = not error_on_invalid_seq, _log_limit(log_skipped_seqs)
        self._start_id = _start_id(self.vocab, delayed_seq_data_start_symbol) if add_delayed_seq_data else None
        self._dtype = _label_dtype(dtype, self.vocab)
        stream = Stream(self._dtype, sparse=True, dim=self.vocab.num_labels, labels=self.vocab.labels)
        self.streams = dict.fromkeys(["data", "delayed"] if add_delayed_seq_data else ["data"], stream)
        prefix = "line-" if tag_prefix is None else tag_prefix
        self._corpus = TextCorpus(corpus_file, seq_list_file, prefix, skip_empty_lines, use_cache_manager)

    def __len__(self) -> int:
        return len(self._corpus)

    def tags(self) -> Sequence[str]:
        return self._corpus.tags

    def sort_lengths(self) -> Array:
        return self._corpus.byte_lengths()

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        tags = [self._corpus.tags[index] for index in indices.tolist()]
        lines, generators = self._corpus.read(indices), random_states(self.vocab, tags, epoch)
        return [
            Seq(tag, self._arrays(self._encode(index, line, generator)))
            for tag, index, line, generator in zip(tags, indices.tolist(), lines, generators, strict=True)
        ]

    def keep(self, indices: Indices) -> Indices:
        """With `error_on_invalid_seq=False`, only the lines that can be encoded."""
        if not self._skips_invalid:
            return indices
        valid, skipped, generator = np.ones(len(indices), bool), 0, np.random.RandomState(0)
        for first in range(0, len(indices), _CHECKED_AT_ONCE):
            for position, line in enumerate(self._corpus.read(indices[first : first + _CHECKED_AT_ONCE]), first):
                try:
                    self._encode(int(indices[position]), line, generator)
                except BadSequenceError as error:
                    valid[position], skipped = False, skipped + 1
                    if skipped <= self._skipped_to_log:
                        log.warning("Skipping %s", error)
        if skipped:
            log.warning("LmDataset skips %d of the %d lines of this epoch as invalid.", skipped, len(indices))
        return indices[valid]

    def _encode(self, index: int, line: bytes, generator: np.random.RandomState | None) -> list[int]:
        try:
            text = line.decode()
        except UnicodeDecodeError:
            raise BadSequenceError(f"{self._corpus.place(index)}: not UTF-8 text. Save the file as UTF-8.") from None
        try:
            return self.vocab.encode(self._process(text.strip()), generator)
        except UserError as error:
            raise BadSequenceError(f"{self._corpus.place(index)}: {error}") from None

    def _arrays(self, ids: list[int]) -> dict[str, Array]:
        data = np.array(ids, self._dtype)
        if self._start_id is None:
            return {"data": data}
        return {"data": data, "delayed": np.array([self._start_id, *ids][:-1], self._dtype)}


def _refuse(reason: str, **options: Any) -> None:
    for name, value in options.items():
        if value:
            raise UserError(f"The option {name!r} of LmDataset {reason}")


def _log_limit(option: int) -> float:
    return math.inf if option is True else option or 0


def _start_id(vocabulary: Vocabulary, symbol: str) -> int:
    if symbol not in vocabulary.vocab:
        raise UserError(f"delayed_seq_data_start_symbol is {symbol!r}, which is not in {vocabulary}. Name a label.")
    return vocabulary.vocab[symbol]


def _label_dtype(name: str | None, vocabulary: Vocabulary) -> np.dtype[Any]:
    largest = max([vocabulary.num_labels - 1, *vocabulary.seq_postfix])
    try:
        dtype = np.dtype(name or ("int8" if largest < 128 else "uint8" if largest < 256 else "int32"))
        if np.iinfo(dtype).max >= largest:
            return dtype
    except (TypeError, ValueError):
        pass
    raise UserError(f"dtype is {name!r}. Use an integer type that holds ids up to {largest}, such as 'int32'.")
