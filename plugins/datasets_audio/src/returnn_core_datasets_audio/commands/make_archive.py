"""`returnn-core make-archive`: from a folder of audio files and a table of transcripts to an archive."""

import argparse
import os
from collections import Counter

import soxr

from returnn_core import UserError
from returnn_core.kit import Progress, command_parser, error_context, log, read_bytes
from returnn_core_datasets_audio.commands.shared import add_output_arguments, load_recording, output_writer
from returnn_core_datasets_audio.commands.transcripts import AudioFolder, Transcript, read_transcripts
from returnn_core_datasets_audio.writer import SAMPLE_RATES, OggZipWriter


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    if options.format == "keep" and (options.sample_rate or options.mono):
        raise UserError("--format keep copies the files, so it cannot resample or mix them. Use --format flac.")
    if options.sample_rate is not None and options.sample_rate not in SAMPLE_RATES:
        raise UserError(f"--sample-rate is {options.sample_rate}. Use {SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]} Hz.")
    writer = output_writer(options)
    columns = {"file": options.file_column, "text": options.text_column, "tag": options.tag_column}
    chosen = {role: column for role, column in columns.items() if column}
    transcripts = read_transcripts(options.transcripts, AudioFolder(options.folder), chosen, options.encoding)
    kinds: Counter[tuple[int, int]] = Counter()
    with writer, Progress("Packing", len(transcripts), "seqs") as progress:
        for number, transcript in enumerate(progress.over(transcripts)):
            kinds[_add(writer, number, transcript, options)] += 1
    summary = ", ".join(f"{count} at {rate} Hz with {channels} channel(s)" for (rate, channels), count in kinds.items())
    print(f"Wrote {len(transcripts)} sequences to {options.output}: {summary}.")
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
    if options.sample_rate not in (None, rate):
        samples, rate = soxr.resample(samples, rate, options.sample_rate), options.sample_rate
    with error_context(path):
        if options.format == "keep":
            file = f"{number}{os.path.splitext(path)[1]}"
            writer.add_encoded(transcript.tag, transcript.text, read_bytes(path), file=file)
        else:
            writer.add(transcript.tag, transcript.text, samples, rate, file=f"{number}.{options.format}")
    return rate, samples.shape[1]
