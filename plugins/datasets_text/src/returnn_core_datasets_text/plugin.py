"""What this distribution offers."""

from returnn_core.hookspecs import Command, hookimpl


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {
        "LmDataset": "returnn_core_datasets_text.lm:LmDataset",
        "MegatronDataset": "returnn_core_datasets_text.megatron:MegatronDataset",
        "TextDictDataset": "returnn_core_datasets_text.text_dict:TextDictDataset",
        "TranslationDataset": "returnn_core_datasets_text.translation:TranslationDataset",
        "TranslationFactorsDataset": "returnn_core_datasets_text.translation:TranslationFactorsDataset",
    }


@hookimpl
def offer_vocabularies() -> dict[str, str]:
    return {
        "BytePairEncoding": "returnn_core_datasets_text.bpe:BytePairEncoding",
        "HuggingFaceTokenizer": "returnn_core_datasets_text.hugging_face:HuggingFaceTokenizer",
        "SamplingBytePairEncoding": "returnn_core_datasets_text.sampling_bpe:SamplingBytePairEncoding",
        "SentencePieces": "returnn_core_datasets_text.sentence_pieces:SentencePieces",
    }


@hookimpl
def offer_text_processors() -> dict[str, str]:
    names = [
        "convert_to_ascii",
        "english_cleaners",
        "english_cleaners_keep_special",
        "expand_abbreviations",
        "normalize_numbers",
        "transliteration_cleaners",
    ]
    return {name: f"returnn_core_datasets_text.cleaners:{name}" for name in names}


@hookimpl
def offer_commands() -> dict[str, Command]:
    return {
        "vocab": Command("returnn_core_datasets_text.commands.vocab:main", "build a vocabulary, or try one on text"),
        "wer": Command("returnn_core_datasets_text.commands.wer:main", "compute the word error rate of hypotheses"),
    }
