"""From a cut to its samples."""

import math
from collections.abc import Callable

import attrs
import numpy as np

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import Array
from returnn_core_datasets_audio import Clip, resample
from returnn_core_datasets_corpora.lhotse.schema import AudioSource, Cut, Recording, Track, to_samples
from returnn_core_datasets_corpora.lhotse.transforms import Resample, parse_effect

MAX_SAMPLES = 2**31 - 1

_MAX_MISMATCH_SECONDS = 0.5  # Between a manifest and its audio. Lhotse allows as much.
_SOURCE_REFUSALS = {
    "command": "is a shell line, and those are never run",
    "url": "is a URL, and those are not read from a manifest",
    "shar": "is in a Shar tar, but the manifest is not named cuts.NUMBER.jsonl.gz or the cut is within a mix",
}


def check_audio(cut: Cut, in_shar: bool) -> None:
    """Refuse a cut whose audio we cannot give as Lhotse would."""
    if cut.transforms:
        raise UserError(
            f"the transform {cut.transforms[0].name!r} of a whole mix is not supported. "
            "Let Lhotse store the audio, with save_audios or to_shar."
        )
    for track in cut.tracks:
        check_audio(track.cut, in_shar=False)
    if cut.recording is not None:
        check_recording(cut.recording, in_shar)


def check_recording(recording: Recording, in_shar: bool) -> None:
    for source in recording.sources:
        if source.type != "file" and not (in_shar and source.type == "shar"):
            problem = _SOURCE_REFUSALS.get(source.type, "is not supported")
            raise UserError(
                f"its source of the type {source.type!r} {problem}. "
                "Name a local file, or let Lhotse store the audio, with save_audios or to_shar."
            )
    for transform in recording.transforms or ():
        parse_effect(transform)


@attrs.frozen
class CutLoader:
    """`load` decodes a clip. `in_shar` finds the clip that a source of the type "shar" stands for."""

    load: Callable[[Clip], tuple[Array, int]]
    in_shar: Callable[[], Clip] | None = None

    def samples(self, cut: Cut) -> tuple[Array, int]:
        """As (frames, channels), with their rate."""
        if cut.tracks:
            return self._mix(cut)
        if cut.type == "PaddingCut" and cut.sampling_rate:
            return _silence(to_samples(cut.duration, cut.sampling_rate), 1), cut.sampling_rate
        if cut.recording is None:
            raise BadSequenceError("it has no recording. Add one, or set audio=None to read stored features.")
        return self._window(cut, cut.recording), cut.recording.sampling_rate

    def _window(self, cut: Cut, recording: Recording) -> Array:
        rate = file_rate = recording.sampling_rate
        effects = [parse_effect(transform) for transform in recording.transforms or ()]
        start, duration = cut.start, cut.duration
        for effect in reversed(effects):
            start, duration = effect.seconds_before(start, rate), effect.seconds_before(duration, rate)
            if isinstance(effect, Resample):
                file_rate = effect.source_sampling_rate
        is_to_the_end = abs(cut.duration - recording.duration) <= 1e-3
        pieces = []
        for source, channels in _pick_sources(recording, cut.channel):
            clip = self.in_shar() if self.in_shar and source.type == "shar" else Clip(source.source)
            clip = attrs.evolve(clip, start=start, duration=None if is_to_the_end else duration)
            pieces.append(self._decode(clip, source, file_rate, channels))
        samples = _stack(pieces, file_rate)
        for effect in effects:
            samples = effect.apply(samples, rate)
        return _fit_length(samples, to_samples(cut.duration, rate), rate)

    def _decode(self, clip: Clip, source: AudioSource, rate: int, channels: list[int]) -> Array:
        if "\0" in source.source:
            raise BadSequenceError(f"{source.source!r} is no file name. Correct the entry.")
        samples, found_rate = self.load(clip)
        if source.source.lower().endswith(".opus"):  # Opus has no rate of its own, so a manifest may choose one.
            samples = resample(samples, found_rate, rate)
        elif found_rate != rate:
            raise BadSequenceError(
                f"{source.source or 'the audio'} has {found_rate} Hz, but the manifest says {rate} Hz. Correct it."
            )
        if samples.shape[1] != len(source.channels):
            raise BadSequenceError(
                f"{source.source or 'the audio'} has {samples.shape[1]} channel(s), "
                f"but the manifest lists {source.channels}. Correct it."
            )
        if len(channels) == samples.shape[1]:
            return samples
        return samples[:, channels]

    def _mix(self, cut: Cut) -> tuple[Array, int]:
        tracks = cut.audible_tracks()
        loaded = [self.samples(track.cut) for track in tracks]
        rate = loaded[0][1]
        channels = max(samples.shape[1] for samples, _ in loaded)
        if any(other != rate or samples.shape[1] not in (1, channels) for samples, other in loaded):
            raise BadSequenceError("its tracks differ in their rates or channels. Make them alike before mixing.")
        sounds = [samples for samples, _ in loaded]
        reference_power = 0.0
        if any(track.snr is not None for track in tracks):
            reference_power = self._reference_power(cut, tracks, sounds)
        starts = [to_samples(track.offset, rate) for track in tracks]
        mixed = _silence(max(start + len(sound) for start, sound in zip(starts, sounds, strict=True)), channels)
        for track, start, sound in zip(tracks, starts, sounds, strict=True):
            mixed[start : start + len(sound)] += _gain(track, sound, reference_power) * sound
        return _fit_length(mixed, to_samples(cut.seconds(), rate), rate), rate

    def _reference_power(self, cut: Cut, audible: list[Track], sounds: list[Array]) -> float:
        reference = cut.reference_track()
        for track, sound in zip(audible, sounds, strict=True):
            if track is reference:
                return _power(sound)
        return _power(self.samples(reference.cut)[0])


def _pick_sources(recording: Recording, channel: int | list[int] | None) -> list[tuple[AudioSource, list[int]]]:
    """The sources that hold these channels, each with their positions in its file. None means all channels."""
    present = [number for source in recording.sources for number in source.channels]
    wanted = present if channel is None else np.atleast_1d(channel).tolist()
    if not wanted or not set(wanted) <= set(present):
        raise BadSequenceError(f"it wants channel {channel}, but its recording has {present}. Correct the entry.")
    picked = []
    for source in recording.sources:
        positions = [position for position, number in enumerate(source.channels) if number in wanted]
        if positions:
            picked.append((source, positions))
    return picked


def _stack(pieces: list[Array], rate: int) -> Array:
    if len(pieces) == 1:
        return pieces[0]
    longest = max(map(len, pieces))
    if longest - min(map(len, pieces)) > _MAX_MISMATCH_SECONDS * rate:
        raise BadSequenceError("the files of its channels differ in length. Restore them.")
    return np.hstack([np.pad(piece, [(0, longest - len(piece)), (0, 0)]) for piece in pieces])


def _fit_length(samples: Array, length: int, rate: int) -> Array:
    """A cut has exactly the length that its manifest states. Lhotse mirrors the end if a little is missing."""
    missing = length - len(samples)
    if abs(missing) > math.ceil(_MAX_MISMATCH_SECONDS * rate) or missing == length > 0:
        raise BadSequenceError(
            f"the manifest says {length / rate:g} s, but the audio gives {len(samples) / rate:g} s. "
            "Correct the manifest, or restore the recording."
        )
    if missing > 0:
        return np.pad(samples, [(0, missing), (0, 0)], "reflect")
    return samples[:length]


def _silence(frames: int, channels: int) -> Array:
    if frames * channels > MAX_SAMPLES:
        raise BadSequenceError(f"it has more than the limit of {MAX_SAMPLES:,} samples. Check its times.")
    return np.zeros((frames, channels), np.float32)


def _power(samples: Array) -> float:
    return float(np.square(samples).sum() / max(1, samples.size))


def _gain(track: Track, samples: Array, reference_power: float) -> float:
    if track.snr is None or not reference_power or not _power(samples):
        return 1.0
    return math.sqrt(reference_power / _power(samples) / 10 ** (track.snr / 10))
