"""What this distribution offers."""

from returnn_core.hookspecs import Command, hookimpl


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {
        "LmDataset": "returnn_core_datasets_text.lm:LmDataset",
        "TextDictDataset": "returnn_core_datasets_text.text_dict:TextDictDataset",
    }


@hookimpl
def offer_vocabularies() -> dict[str, str]:
    return {
        "BytePairEncoding": "returnn_core_datasets_text.bpe:BytePairEncoding",
        "SamplingBytePairEncoding": "returnn_core_datasets_text.sampling_bpe:SamplingBytePairEncoding",
        "SentencePieces": "returnn_core_datasets_text.sentence_pieces:SentencePieces",
    }


@hookimpl
def offer_commands() -> dict[str, Command]:
    return {"vocab": Command("returnn_core_datasets_text.command:main", "encode text with a vocabulary")}
