"""`returnn-core bliss-to-ogg-zip`, with the flags that i6_core's BlissToOggZipJob passes."""

import argparse
from collections import Counter

from returnn_core import UserError
from returnn_core.kit import Progress, command_parser, error_context, examples, log, read_tag_list, require_file
from returnn_core_datasets_audio.commands.bliss import Segment, read_segments
from returnn_core_datasets_audio.commands.bliss_packing import Conversion, Packer, audio_path, member_stems
from returnn_core_datasets_audio.commands.codecs import check_codec
from returnn_core_datasets_audio.commands.frame_cutting import FrameCutter
from returnn_core_datasets_audio.commands.shared import add_output_arguments, check_rate, describe, output_writer
from returnn_core_datasets_audio.writer import MAX_CHANNELS

_CONVERTING_FLAGS = ("sprint_cache", "ffmpeg_resample", "number_of_channels", "format")
_OTHER_CODECS = {"flac": "flac", "libopus": "opus"}  # Those that may be meant for the output, with their --format.


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    conversion = _conversion(options)
    if options.ffmpeg_acodec in _OTHER_CODECS and not options.format:
        log.warning(
            "--ffmpeg_acodec names the codec of the input, so the output is Ogg Vorbis. For another, use --format %s.",
            _OTHER_CODECS[options.ffmpeg_acodec],
        )
    writer = output_writer(options)
    corpus = read_segments(options.corpus)
    segments = _chosen_segments(corpus, options.corpus, options.subset_segment_file)
    packer = Packer(writer, member_stems(corpus), conversion)
    if options.no_ogg:
        add = packer.add_text
    else:
        codec = None if options.no_conversion else options.ffmpeg_acodec
        _require_audio(segments, options.corpus, conversion, codec)
        add = packer.add_unconverted if options.no_conversion else packer.add
    with writer, Progress("Packing", len(segments), "seqs") as progress:
        for segment in progress.over(segments):
            with error_context(f"{options.corpus}, segment {segment.tag!r}"):
                add(segment)
    print(f"Wrote {len(segments)} sequences to {options.output}.")
    if len(packer.kinds) > 1:
        log.warning(
            "The recordings differ: %s. --ffmpeg_resample and --number_of_channels make them alike.",
            describe(packer.kinds),
        )
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "bliss-to-ogg-zip",
        "Cut the segments of a Bliss corpus out of their recordings, and pack them for OggZipDataset.",
        "corpus.xml.gz --output train.ogg.zip",
    )
    parser.add_argument("corpus", help="Bliss XML, which may be gzipped")
    add_output_arguments(parser)
    parser.add_argument("--subset_segment_file", metavar="FILE", help="pack only the segments that it lists")
    parser.add_argument("--no_ogg", action="store_true", help="pack the texts alone")
    parser.add_argument("--no_conversion", action="store_true", help="copy the recordings, each being one segment")
    parser.add_argument("--format", choices=["ogg", "opus", "flac", "wav"], help="of the stored audio (default: ogg)")
    parser.add_argument("--ffmpeg_resample", type=int, default=0, metavar="HZ", help="resample to this rate")
    parser.add_argument("--number_of_channels", type=int, default=0, metavar="N", help="1 averages the channels")
    parser.add_argument("--sprint_cache", metavar="FILE", help="cut the audio to the frames of these RASR features")
    parser.add_argument("--raw_sample_rate", type=int, default=8000, metavar="HZ", help="of the audio, for the cache")
    parser.add_argument("--feat_sample_rate", type=int, default=100, metavar="HZ", help="of the frames in the cache")
    parser.add_argument("--ffmpeg_acodec", metavar="CODEC", help="of the recordings; it has to fit their headers")
    parser.add_argument("--ffmpeg_loglevel", metavar="LEVEL", help="no effect: ffmpeg is not used")
    parser.add_argument("--no_cleanup", action="store_true", help="no effect: no audio is stored outside the archive")
    return parser


def _conversion(options: argparse.Namespace) -> Conversion:
    for flag in _CONVERTING_FLAGS:
        if getattr(options, flag) and options.no_conversion and not options.no_ogg:
            raise UserError(f"--no_conversion copies the recordings, so --{flag} cannot apply. Leave one out.")
    if options.ffmpeg_resample:
        check_rate(options.ffmpeg_resample, "--ffmpeg_resample")
    if not 0 <= options.number_of_channels <= MAX_CHANNELS:
        raise UserError(f"--number_of_channels is {options.number_of_channels}. Use 1 to {MAX_CHANNELS}.")
    cutter = None
    if options.sprint_cache and not options.no_ogg:
        cutter = FrameCutter(options.sprint_cache, options.raw_sample_rate, options.feat_sample_rate)
    return Conversion(f".{options.format or 'ogg'}", options.ffmpeg_resample, options.number_of_channels, cutter)


def _chosen_segments(segments: list[Segment], corpus: str, subset_file: str | None) -> list[Segment]:
    if not segments:
        raise UserError(f"{corpus} has no segments. Add a <segment> to each <recording>.")
    if subset_file:
        wanted = set(read_tag_list(subset_file))
        tags = [segment.tag for segment in segments]
        segments = [segment for segment in segments if segment.tag in wanted]
        if not segments:
            raise UserError(f"{subset_file} lists no segment of {corpus}. List full names, such as {tags[0]!r}.")
        unknown = sorted(wanted.difference(tags))
        if unknown:
            log.warning("%d names in %s match no segment: %s.", len(unknown), subset_file, examples(unknown))
    repeats = [tag for tag, count in Counter(segment.tag for segment in segments).items() if count > 1]
    if repeats:
        raise UserError(f"{corpus} has several segments named {examples(repeats)}. Give each a name of its own.")
    return segments


def _require_audio(segments: list[Segment], corpus: str, conversion: Conversion, codec: str | None) -> None:
    """Fails now, rather than hours into the conversion."""
    one_for_each_file = {segment.audio: segment for segment in segments}
    for segment in one_for_each_file.values():
        with error_context(f"{corpus}, recording {segment.recording!r}"):
            check_codec(require_file(audio_path(segment)), codec)
    if conversion.cutter:
        conversion.cutter.require([segment.tag for segment in segments])
