"""The fields of Lhotse's manifests that decide what a sequence holds. Others are skipped when parsing."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from returnn_core import BadSequenceError
from returnn_core_datasets_corpora.json_lines import Seconds

Rate = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]
FeatureDim = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]
FrameShift = Annotated[float, msgspec.Meta(gt=0, le=1000)]

ABSENT = -1.0  # In place of seconds that only some types of cut have.


class AudioSource(msgspec.Struct, gc=False):
    type: str
    channels: list[int]
    source: str


class Transform(msgspec.Struct, gc=False):
    name: str
    kwargs: dict[str, Any] = {}


class Recording(msgspec.Struct, gc=False):
    id: str
    sources: list[AudioSource]
    sampling_rate: Rate
    duration: Seconds
    transforms: list[Transform] | None = None


class Supervision(msgspec.Struct, gc=False):
    """A line of a manifest of supervisions."""

    id: str
    recording_id: str
    start: Seconds
    duration: Seconds
    channel: int | list[int] = 0
    text: str | None = None


class CutSupervision(msgspec.Struct, gc=False):
    text: str | None = None


class Features(msgspec.Struct, gc=False):
    num_features: FeatureDim
    frame_shift: FrameShift
    sampling_rate: Rate
    start: Seconds
    storage_type: str
    storage_path: str
    storage_key: str
    type: str = ""

    def frames_in(self, seconds: float) -> int:
        return to_frames(seconds, self.frame_shift, self.sampling_rate)


class Cut(msgspec.Struct, gc=False):
    """A cut of any type. In older manifests, the cut of a track leaves its type to the track."""

    id: str
    type: str = ""
    start: Seconds = ABSENT
    duration: Seconds = ABSENT
    channel: int | list[int] | None = None
    supervisions: tuple[CutSupervision, ...] = ()
    recording: Recording | None = None
    features: Features | None = None
    tracks: tuple["Track", ...] = ()  # This and the next are those of a MixedCut.
    transforms: list[Transform] | None = None
    sampling_rate: Rate | None = None  # This and the next are those of a PaddingCut.
    feat_value: float = 0.0
    num_features: FeatureDim | None = None
    frame_shift: FrameShift | None = None

    def audible_tracks(self) -> list["Track"]:
        return [track for track in self.tracks if not track.mute] or list(self.tracks)

    def reference_track(self) -> "Track":
        """The one that the others' signal-to-noise ratios refer to. It may be muted."""
        candidates = [track for track in self.tracks if track.is_snr_reference]
        candidates += [track for track in self.tracks if track.snr is None and track.cut.type != "PaddingCut"]
        if not candidates:
            raise BadSequenceError("all its tracks have an snr, so none is the reference. Set is_snr_reference.")
        return candidates[0]

    def seconds(self) -> float:
        if not self.tracks:
            return self.duration
        return round(max(track.offset + track.cut.seconds() for track in self.audible_tracks()), 8)

    def has_text(self) -> bool:
        """An empty text counts, as it says that nothing is spoken."""
        for supervision in self.supervisions:
            if supervision.text is not None:
                return True
        return any(track.cut.has_text() for track in self.audible_tracks())

    def texts(self) -> Iterator[str]:
        yield from (supervision.text for supervision in self.supervisions if supervision.text)
        for track in self.audible_tracks():
            yield from track.cut.texts()


class Track(msgspec.Struct, gc=False):
    cut: Cut
    type: str = ""
    offset: Seconds = 0.0
    snr: Annotated[float, msgspec.Meta(ge=-1000, le=1000)] | None = None
    is_snr_reference: bool = False
    mute: bool = False

    def __post_init__(self) -> None:
        self.cut.type = self.cut.type or self.type


def to_samples(seconds: float, rate: int) -> int:
    """Rounded half up. The first rounding takes away the error of binary fractions, which would decide a tie."""
    return math.floor(round(seconds * rate, 8) + 0.5)


def to_frames(seconds: float, frame_shift: float, rate: int) -> int:
    hop = max(1, round(frame_shift * rate))
    return (round(seconds * rate) + hop // 2) // hop
