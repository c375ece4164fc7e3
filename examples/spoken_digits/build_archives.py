"""Builds train.ogg.zip, test.ogg.zip and chars.vocab from recordings of the Free Spoken Digit Dataset."""

import argparse
import re
import sys
from pathlib import Path

import soundfile

from returnn_core import UserError
from returnn_core_datasets_audio import OggZipWriter

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
FILE_NAME = re.compile(r"(?P<digit>\d)_(?P<speaker>.+)_(?P<take>\d+)")
FIRST_TRAINING_TAKE = 5  # The data set's own split.


def split_recordings(folder: Path) -> dict[str, list[tuple[str, str, Path]]]:
    """The tag, text and file of each recording, by part."""
    parts: dict[str, list[tuple[str, str, Path]]] = {"train": [], "test": []}
    for path in sorted(folder.rglob("[!.]*.[wW][aA][vV]")):
        if not (name := FILE_NAME.fullmatch(path.stem)):
            raise UserError(f"{path} is not named DIGIT_SPEAKER_TAKE.wav. Rename it or move it away.")
        part = "train" if int(name["take"]) >= FIRST_TRAINING_TAKE else "test"
        parts[part].append((f"fsdd/{name['speaker']}/{path.stem}", DIGITS[int(name["digit"])], path))
    for part, recordings in parts.items():
        if not recordings:
            raise UserError(
                f"{folder} has no {part} recordings. Takes 0 to 4 are for testing, later ones for training."
            )
    return parts


def build(recordings: Path, output: Path) -> None:
    parts = split_recordings(recordings)
    output.mkdir(parents=True, exist_ok=True)
    for part, entries in parts.items():
        with OggZipWriter(output / f"{part}.ogg.zip") as archive:
            for tag, text, path in sorted(entries):
                try:
                    archive.add(tag, text, *soundfile.read(path))
                except soundfile.LibsndfileError as error:
                    raise UserError(f"Cannot read {path}: {error.error_string} Replace or remove it.") from None
        print(f"{output / part}.ogg.zip: {len(entries)} recordings")
    letters = sorted(set("".join(DIGITS)))
    (output / "chars.vocab").write_text(repr({letter: index for index, letter in enumerate(letters)}) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="the folder with files such as 7_jackson_32.wav")
    parser.add_argument("output", type=Path, help="the folder to write to")
    arguments = parser.parse_args()
    try:
        build(arguments.recordings, arguments.output)
    except UserError as error:
        sys.exit(f"error: {error}")
