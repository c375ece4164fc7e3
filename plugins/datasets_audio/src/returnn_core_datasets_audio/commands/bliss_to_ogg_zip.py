"""`returnn-core bliss-to-ogg-zip`, with the flags that i6_core's BlissToOggZipJob passes."""

import argparse
import functools
import os
from collections import Counter

from returnn_core import UserError
from returnn_core.kit import (
    Progress,
    command_parser,
    error_context,
    examples,
    log,
    read_bytes,
    read_tag_list,
    require_file,
)
from returnn_core_datasets_audio.commands.bliss import Segment, read_segments
from returnn_core_datasets_audio.commands.shared import add_output_arguments, load_recording, output_writer
from returnn_core_datasets_audio.writer import OggZipWriter

_ROUGH_SECONDS = 0.1  # Corpora round their times.
_ENDINGS = {"libvorbis": ".ogg", "vorbis": ".ogg", "libopus": ".opus", "opus": ".opus", "flac": ".flac"}  # By codec.


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    if options.sprint_cache:
        raise UserError("--sprint_cache is not supported. Leave it out to cut the audio at the corpus's own times.")
    if (codec := options.ffmpeg_acodec) not in _ENDINGS and not (options.no_ogg or options.no_conversion):
        raise UserError(f"--ffmpeg_acodec {codec} is not supported. Use libvorbis, libopus, flac or --no_conversion.")
    writer = output_writer(options)
    segments = _chosen_segments(options.corpus, options.subset_segment_file)
    if not options.no_ogg:
        _require_audio(segments, options.corpus)
    packer = _Packer(writer, codec)
    add = packer.add_text if options.no_ogg else packer.add_unconverted if options.no_conversion else packer.add
    with writer, Progress("Packing", len(segments), "seqs") as progress:
        for segment in progress.over(segments):
            with error_context(f"{options.corpus}, segment {segment.tag!r}"):
                add(segment)
    print(f"Wrote {len(segments)} sequences to {options.output}.")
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
    parser.add_argument("--ffmpeg_acodec", default="libvorbis", metavar="CODEC", help="libvorbis, libopus or flac")
    parser.add_argument("--sprint_cache", metavar="FILE", help="not supported")
    for flag in ("--raw_sample_rate", "--feat_sample_rate"):
        parser.add_argument(flag, type=int, metavar="HZ", help="has no effect, as it describes a Sprint cache")
    return parser


def _chosen_segments(corpus: str, subset_file: str | None) -> list[Segment]:
    segments = read_segments(corpus)
    if not segments:
        raise UserError(f"{corpus} has no segments. Add a <segment> to each <recording>.")
    if subset_file:
        wanted, tags = set(read_tag_list(subset_file)), [segment.tag for segment in segments]
        segments = [segment for segment in segments if segment.tag in wanted]
        if not segments:
            raise UserError(f"{subset_file} lists no segment of {corpus}. List full names, such as {tags[0]!r}.")
        if unknown := sorted(wanted.difference(tags)):
            log.warning("%d names in %s match no segment: %s.", len(unknown), subset_file, examples(unknown))
    if repeats := [tag for tag, count in Counter(segment.tag for segment in segments).items() if count > 1]:
        raise UserError(f"{corpus} has several segments named {examples(repeats)}. Give each a name of its own.")
    return segments


def _require_audio(segments: list[Segment], corpus: str) -> None:
    """Fails now, rather than hours into the conversion."""
    for audio, recording in {segment.audio: segment.recording for segment in segments}.items():
        with error_context(f"{corpus}, recording {recording!r}"):
            require_file(_path(audio))


def _path(audio: str | None) -> str:
    if audio is None:
        raise UserError("the recording has no 'audio' attribute. Add it.")
    return audio


class _Packer:
    def __init__(self, writer: OggZipWriter, codec: str) -> None:
        self._writer, self._codec = writer, codec
        self._load = functools.lru_cache(maxsize=1)(load_recording)
        self._uses: Counter[str] = Counter()

    def add(self, segment: Segment) -> None:
        samples, rate = self._load(_path(segment.audio))
        end = self._end(segment)
        samples = samples[round(float(segment.start) * rate) : round(end * rate)]
        if segment.track is not None and samples.shape[1] > 1:
            if segment.track >= samples.shape[1]:
                raise UserError(f"{segment.audio} has no track {segment.track}. Count the channels from 0.")
            samples = samples[:, segment.track]
        duration = float(segment.end - segment.start) if end == float(segment.end) else None
        file, speaker = self._file(segment, _ENDINGS[self._codec]), segment.speaker
        self._writer.add(segment.tag, segment.text, samples, rate, file=file, duration=duration, speaker_name=speaker)

    def add_unconverted(self, segment: Segment) -> None:
        path, end = _path(segment.audio), self._end(segment)
        if segment.start > _ROUGH_SECONDS or end < self._seconds(segment) - _ROUGH_SECONDS:
            raise UserError(f"it is only a part of {path}, which --no_conversion cannot cut. Leave that flag out.")
        duration = float(segment.end - segment.start) if end == float(segment.end) else None
        file, speaker = self._file(segment, os.path.splitext(path)[1]), segment.speaker
        content = read_bytes(path)
        self._writer.add_encoded(segment.tag, segment.text, content, file=file, duration=duration, speaker_name=speaker)

    def add_text(self, segment: Segment) -> None:
        if segment.end.is_finite():
            duration = float(segment.end - segment.start)
        else:
            duration = self._end(segment) - float(segment.start)
        self._writer.add_text(segment.tag, segment.text, duration, speaker_name=segment.speaker)

    def _seconds(self, segment: Segment) -> float:
        samples, rate = self._load(_path(segment.audio))
        return len(samples) / rate

    def _end(self, segment: Segment) -> float:
        """The segment's end, or its recording's if that comes clearly earlier."""
        seconds, end = self._seconds(segment), float(segment.end)
        if segment.start >= seconds:
            raise UserError(f"it starts at {segment.start} s, but {segment.audio} lasts {seconds} s. Correct the time.")
        if end <= seconds + _ROUGH_SECONDS:
            return end
        if segment.end.is_finite():
            log.warning("Segment %r ends at %s s, but %s lasts %s s.", segment.tag, end, segment.audio, seconds)
        return seconds

    def _file(self, segment: Segment, ending: str) -> str:
        parts = segment.recording.replace("\\", "/").split("/")
        stem = "/".join([*(part for part in parts if part.strip(".")), f"{segment.start}_{segment.end}"])
        self._uses[stem] += 1  # Two tracks, or the recordings of two subcorpora, can share name and times.
        return f"{stem}{ending}" if self._uses[stem] == 1 else f"{stem}_{self._uses[stem]}{ending}"
