"""`returnn-core make-archive`: from a folder of audio files and a table of transcripts to an archive."""

import argparse
import os
from collections import Counter

from returnn_core import UserError
from returnn_core.kit import Progress, command_parser, error_context, log, read_bytes
from returnn_core_datasets_audio.commands.shared import (
    add_output_arguments,
    check_rate,
    describe,
    load_recording,
    output_writer,
)
from returnn_core_datasets_audio.resampling import resample
from returnn_core_datasets_audio.transcripts.folder import AudioFolder, find_audio_files
from returnn_core_datasets_audio.transcripts.layout import TableOptions
from returnn_core_datasets_audio.transcripts.reading import Transcript, pair_rows
from returnn_core_datasets_audio.writer import OggZipWriter


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    if options.format == "keep" and (options.sample_rate or options.mono):
        raise UserError("--format keep copies the files, so it cannot resample or mix them. Use --format flac.")
    if options.sample_rate is not None:
        check_rate(options.sample_rate, "--sample-rate")
    writer = output_writer(options)
    folder = AudioFolder(options.folder, find_audio_files(options.folder))
    table = TableOptions(options.file_column, options.text_column, options.tag_column, options.encoding, are_flags=True)
    transcripts = pair_rows(options.transcripts, folder, table)
    kinds: Counter[tuple[int, int]] = Counter()
    with writer, Progress("Packing", len(transcripts), "seqs") as progress:
        for number, transcript in enumerate(progress.over(transcripts)):
            kinds[_add(writer, number, transcript, options)] += 1
    print(f"Wrote {len(transcripts)} sequences to {options.output}: {describe(kinds)}.")
    if len(kinds) > 1:
        log.warning("The recordings differ in rate or channels. --sample-rate and --mono make them alike.")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "make-archive",
        "Pack audio files and their transcripts for OggZipDataset.",
        "recordings/ transcripts.csv --output train.ogg.zip --sample-rate 16000 --mono",
    )
    parser.add_argument("folder", help="holds the audio files, at any depth")
    parser.add_argument("transcripts", help="a CSV or TSV file with a row for each audio file")
    add_output_arguments(parser)
    parser.add_argument("--sample-rate", type=int, metavar="HZ", help="resample to this rate")
    parser.add_argument("--mono", action="store_true", help="average the channels")
    parser.add_argument(
        "--format", choices=["ogg", "flac", "wav", "keep"], default="ogg", help="of the stored audio (default: ogg)"
    )
    for role, what in (("file", "file names"), ("text", "texts"), ("tag", "tags (default: the files' paths)")):
        parser.add_argument(f"--{role}-column", metavar="COLUMN", help=f"heading, or number from 1, of the {what}")
    parser.add_argument("--encoding", help="of the table, such as cp1252 (default: UTF-8, or UTF-16 with a mark)")
    return parser


def _add(writer: OggZipWriter, number: int, transcript: Transcript, options: argparse.Namespace) -> tuple[int, int]:
    """Gives the rate and the number of channels that were stored."""
    path = os.path.join(options.folder, transcript.file)
    samples, rate = load_recording(path)
    if options.mono:
        samples = samples.mean(axis=1, keepdims=True)
    with error_context(path):
        if options.sample_rate:
            samples = resample(samples, rate, options.sample_rate)
            rate = options.sample_rate
        if options.format == "keep":
            file = f"{number}{os.path.splitext(path)[1]}"
            writer.add_encoded(transcript.tag, transcript.text, read_bytes(path), file=file)
        else:
            writer.add(transcript.tag, transcript.text, samples, rate, file=f"{number}.{options.format}")
    return rate, samples.shape[1]
