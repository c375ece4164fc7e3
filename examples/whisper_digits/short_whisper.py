"""Whisper with a window of two seconds in place of thirty, which makes short recordings cheap enough for a CPU."""

from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperProcessor, WhisperTokenizer

BASE_MODEL = "openai/whisper-tiny"
SECONDS = 2
POSITIONS_PER_SECOND = 50


def load_model() -> WhisperForConditionalGeneration:
    """The pretrained model, with the first positions of its encoder only."""
    model = WhisperForConditionalGeneration.from_pretrained(BASE_MODEL)
    positions = SECONDS * POSITIONS_PER_SECOND
    table = model.model.encoder.embed_positions
    model.model.encoder.embed_positions = table.from_pretrained(table.weight[:positions].clone(), freeze=True)
    model.config.max_source_positions = positions
    return model


def load_processor() -> WhisperProcessor:
    """The features for that window, and a tokenizer that puts the prompt for English before each text."""
    features = WhisperFeatureExtractor(chunk_length=SECONDS)
    tokenizer = WhisperTokenizer.from_pretrained(BASE_MODEL, language="english", task="transcribe")
    return WhisperProcessor(features, tokenizer)
