"""Text datasets, vocabularies, text processors and error rates."""

from typing import TYPE_CHECKING

from returnn_core.kit import lazy_exports

if TYPE_CHECKING:
    from returnn_core_datasets_text.bpe import BytePairEncoding
    from returnn_core_datasets_text.cleaners import (
        convert_to_ascii,
        english_cleaners,
        english_cleaners_keep_special,
        expand_abbreviations,
        normalize_numbers,
        transliteration_cleaners,
    )
    from returnn_core_datasets_text.error_counts import ErrorCounts, compare_texts, count_errors
    from returnn_core_datasets_text.hugging_face import HuggingFaceTokenizer
    from returnn_core_datasets_text.hypotheses import HypothesisWriter, labels_to_text, mark_error_rate
    from returnn_core_datasets_text.phones import PhoneSeqGenerator
    from returnn_core_datasets_text.sampling_bpe import SamplingBytePairEncoding
    from returnn_core_datasets_text.sentence_pieces import SentencePieces
    from returnn_core_datasets_text.tagged_texts import dataset_texts, read_texts

__all__ = [
    "BytePairEncoding",
    "ErrorCounts",
    "HuggingFaceTokenizer",
    "HypothesisWriter",
    "PhoneSeqGenerator",
    "SamplingBytePairEncoding",
    "SentencePieces",
    "compare_texts",
    "convert_to_ascii",
    "count_errors",
    "dataset_texts",
    "english_cleaners",
    "english_cleaners_keep_special",
    "expand_abbreviations",
    "labels_to_text",
    "mark_error_rate",
    "normalize_numbers",
    "read_texts",
    "transliteration_cleaners",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "BytePairEncoding": "bpe",
        "ErrorCounts": "error_counts",
        "HuggingFaceTokenizer": "hugging_face",
        "HypothesisWriter": "hypotheses",
        "PhoneSeqGenerator": "phones",
        "SamplingBytePairEncoding": "sampling_bpe",
        "SentencePieces": "sentence_pieces",
        "compare_texts": "error_counts",
        "convert_to_ascii": "cleaners",
        "count_errors": "error_counts",
        "dataset_texts": "tagged_texts",
        "english_cleaners": "cleaners",
        "english_cleaners_keep_special": "cleaners",
        "expand_abbreviations": "cleaners",
        "labels_to_text": "hypotheses",
        "mark_error_rate": "hypotheses",
        "normalize_numbers": "cleaners",
        "read_texts": "tagged_texts",
        "transliteration_cleaners": "cleaners",
    },
)
