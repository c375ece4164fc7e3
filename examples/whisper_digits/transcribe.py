"""Transcribes an archive with a Whisper model that `transformers` loads, for `returnn-core wer` to score."""

import argparse
import pprint
import re
import sys
from pathlib import Path

from tqdm import tqdm
from transformers import WhisperForConditionalGeneration, WhisperProcessor, logging

from returnn_core import UserError, open_dataset

RATE = 16000
MAX_TOKENS = 10
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def normalise(text: str) -> str:
    """The original model writes "Seven." or "7" where the references have "seven". That is no error of hearing."""
    text = re.sub("[0-9]", lambda digit: f" {DIGITS[int(digit[0])]} ", text.lower())
    return " ".join(re.findall(r"[\w']+", text))


def transcribe(name: str, archive: Path) -> dict[str, str]:
    model = WhisperForConditionalGeneration.from_pretrained(name)
    processor = WhisperProcessor.from_pretrained(name)
    audio = {"features": "raw", "sample_rate": RATE, "resample": True, "peak_normalization": False}
    hypotheses = {}
    with open_dataset({"class": "OggZipDataset", "path": archive, "audio": audio, "targets": None}) as dataset:
        for seq in tqdm(dataset.epoch(1), unit=" recordings"):
            features = processor(seq.data["data"][:, 0], sampling_rate=RATE, return_tensors="pt").input_features
            tokens = model.generate(features, language="english", task="transcribe", max_new_tokens=MAX_TOKENS)
            hypotheses[seq.tag] = normalise(processor.decode(tokens[0], skip_special_tokens=True))
    return hypotheses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face Hub, or the folder that finetune.py wrote")
    parser.add_argument("archive", type=Path, help="the recordings, such as test.ogg.zip")
    parser.add_argument("output", type=Path, help="the file for the hypotheses")
    arguments = parser.parse_args()
    logging.set_verbosity_error()  # For each recording, it would warn that max_new_tokens wins over max_length.
    hypotheses = transcribe(arguments.model, arguments.archive)
    arguments.output.write_text(pprint.pformat(hypotheses) + "\n", encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
