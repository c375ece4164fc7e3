"""What both commands do alike."""

import argparse
import os
from collections import Counter

from returnn_core import UserError
from returnn_core.kit import Array, error_context, read_bytes
from returnn_core_datasets_audio.clips import Clip
from returnn_core_datasets_audio.writer import SAMPLE_RATES, OggZipWriter


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", required=True, metavar="NAME.zip", help="the archive to write")
    parser.add_argument("--force", action="store_true", help="replace the archive if it exists")


def output_writer(options: argparse.Namespace) -> OggZipWriter:
    if os.path.isfile(options.output) and os.path.getsize(options.output) and not options.force:
        raise UserError(f"{options.output} exists. Choose another name, or replace it with --force.")
    return OggZipWriter(options.output)


def check_rate(rate: int, flag: str) -> None:
    if rate not in SAMPLE_RATES:
        raise UserError(f"{flag} is {rate}. Use {SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]} Hz.")


def describe(kinds: Counter[tuple[int, int]]) -> str:
    """How many sequences have each rate and number of channels."""
    return ", ".join(f"{count} at {rate} Hz with {channels} channel(s)" for (rate, channels), count in kinds.items())


def load_recording(path: str) -> tuple[Array, int]:
    content = read_bytes(path)
    with error_context(path):
        return Clip(content).load()
