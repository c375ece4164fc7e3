"""Puts the segments of a Bliss corpus into an archive."""

import functools
import os
from collections import Counter

import attrs
import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array, log, read_bytes
from returnn_core_datasets_audio.commands.bliss import Segment
from returnn_core_datasets_audio.commands.frame_cutting import FrameCutter
from returnn_core_datasets_audio.commands.shared import load_recording
from returnn_core_datasets_audio.resampling import resample
from returnn_core_datasets_audio.transcripts.folder import comparable
from returnn_core_datasets_audio.writer import OggZipWriter

_ROUGH_SECONDS = 0.1  # Corpora round their times.


@attrs.frozen
class Conversion:
    """What becomes of a segment's audio. 0 keeps the rate or the channels."""

    ending: str
    sample_rate: int
    channels: int
    cutter: FrameCutter | None


def member_stems(corpus: list[Segment]) -> dict[str, str]:
    """For each tag, the name of its audio in the archive, without the ending.

    The names depend on the whole corpus, so parts that are packed apart can be copied over one another.
    """
    stems = {}
    uses: Counter[str] = Counter()
    for segment in corpus:
        folders = [part for part in segment.recording.replace("\\", "/").split("/") if part.strip(".")]
        stem = "/".join([*folders, f"{segment.start}_{segment.end}"])
        # Two tracks, or the recordings of two subcorpora, can share name and times. Some file systems ignore the case.
        key = comparable(stem).casefold()
        uses[key] += 1
        if uses[key] > 1:
            stem += f"_{uses[key]}"
        stems[segment.tag] = stem
    return stems


def audio_path(segment: Segment) -> str:
    if segment.audio is None:
        raise UserError("the recording has no 'audio' attribute. Add it.")
    return segment.audio


class Packer:
    def __init__(self, writer: OggZipWriter, stems: dict[str, str], conversion: Conversion) -> None:
        self.kinds: Counter[tuple[int, int]] = Counter()  # How many segments have each rate and number of channels.
        self._writer = writer
        self._stems = stems
        self._conversion = conversion
        self._load = functools.lru_cache(maxsize=1)(load_recording)

    def add(self, segment: Segment) -> None:
        end = self._end(segment)
        samples, rate = self._convert(segment, *self._cut(segment, end))
        self._writer.add(
            segment.tag,
            segment.text,
            samples,
            rate,
            file=self._stems[segment.tag] + self._conversion.ending,
            duration=_duration(segment, end),
            speaker_name=segment.speaker,
        )
        self.kinds[rate, samples.shape[1]] += 1

    def add_unconverted(self, segment: Segment) -> None:
        path = audio_path(segment)
        end = self._end(segment)
        samples, rate = self._load(path)
        is_one_track = segment.track is not None and samples.shape[1] > 1
        if segment.start > _ROUGH_SECONDS or end < len(samples) / rate - _ROUGH_SECONDS or is_one_track:
            raise UserError(f"it is only a part of {path}, which --no_conversion cannot cut. Leave that flag out.")
        self._writer.add_encoded(
            segment.tag,
            segment.text,
            read_bytes(path),
            file=self._stems[segment.tag] + os.path.splitext(path)[1],
            duration=_duration(segment, end),
            speaker_name=segment.speaker,
        )
        self.kinds[rate, samples.shape[1]] += 1

    def add_text(self, segment: Segment) -> None:
        end = float(segment.end)
        if not segment.end.is_finite():
            end = self._end(segment)
        self._writer.add_text(segment.tag, segment.text, _duration(segment, end), speaker_name=segment.speaker)

    def _cut(self, segment: Segment, end: float) -> tuple[Array, int]:
        samples, rate = self._load(audio_path(segment))
        samples = samples[round(float(segment.start) * rate) : round(end * rate)]
        if segment.track is not None and samples.shape[1] > 1:
            if segment.track >= samples.shape[1]:
                raise UserError(f"{segment.audio} has no track {segment.track}. Count the channels from 0.")
            samples = samples[:, [segment.track]]
        return samples, rate

    def _convert(self, segment: Segment, samples: Array, rate: int) -> tuple[Array, int]:
        conversion = self._conversion
        if conversion.channels:
            samples = _with_channels(samples, conversion.channels)
        if conversion.sample_rate:
            samples = resample(samples, rate, conversion.sample_rate)
            rate = conversion.sample_rate
        if conversion.cutter:
            samples = conversion.cutter.cut(segment.tag, float(segment.start), samples, rate)
        return samples, rate

    def _end(self, segment: Segment) -> float:
        """The segment's end, or its recording's if that comes clearly earlier."""
        samples, rate = self._load(audio_path(segment))
        seconds = len(samples) / rate
        end = float(segment.end)
        if segment.start >= seconds:
            raise UserError(f"it starts at {segment.start} s, but {segment.audio} lasts {seconds} s. Correct the time.")
        if end <= seconds + _ROUGH_SECONDS:
            return end
        if segment.end.is_finite():
            log.warning("Segment %r ends at %s s, but %s lasts %s s.", segment.tag, end, segment.audio, seconds)
        return seconds


def _duration(segment: Segment, end: float) -> float:
    if end == float(segment.end):
        return float(segment.end - segment.start)
    return end - float(segment.start)


def _with_channels(samples: Array, channels: int) -> Array:
    present = samples.shape[1]
    if present == channels:
        return samples
    if 1 not in (present, channels):
        raise UserError(f"cannot make {channels} channels of {present}. Use --number_of_channels 1, or leave it out.")
    return np.repeat(samples.mean(axis=1, keepdims=True), channels, axis=1)
