"""The manifests whose lines are sequences: cuts, supervisions or recordings."""

import array
import functools
import os
from collections.abc import Iterator, Sequence

import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array, error_context
from returnn_core_datasets_audio import Clip, RecordingSource, Row
from returnn_core_datasets_corpora.arrays import fit_stream
from returnn_core_datasets_corpora.json_lines import JsonLines
from returnn_core_datasets_corpora.lhotse.audio import CutLoader, check_audio, check_recording
from returnn_core_datasets_corpora.lhotse.features import FeatureLoader, stored_features
from returnn_core_datasets_corpora.lhotse.schema import ABSENT, Cut, Recording, Supervision
from returnn_core_datasets_corpora.lhotse.shar import find_member
from returnn_core_datasets_corpora.lhotse.storage import Storage
from returnn_core_datasets_corpora.parts import Part, pack
from returnn_core_datasets_corpora.tars import Tar

_DATA_CUTS = ("MonoCut", "MultiCut", "Cut")  # The last is the old name of the first.


class Manifest(Part):
    """`with_text` counts the lines that have one."""

    def __init__(self, path: str, source: RecordingSource) -> None:
        self.path = path
        self.with_text = 0
        self._source = source
        self._durations = array.array("d")

    def durations(self) -> Array:
        return np.asarray(self._durations)

    def _row(self, cut: Cut, text: str, place: str, loader: CutLoader) -> Row:
        return Row(cut.id, text, functools.partial(loader.samples, cut), place=place)


class Cuts(Manifest):
    """`tar` is where the data lies if this is a shard of Shar. `feature_dim` is None unless it gives features.

    Stored features are read only if there is a `storage`.
    """

    def __init__(self, path: str, source: RecordingSource, storage: Storage | None, tar: str | None) -> None:
        super().__init__(path, source)
        self.feature_dim: int | None = None
        self.tar = Tar(tar, source.watch) if tar and os.path.exists(tar) else None
        self._tar_name = tar
        self._storage = storage
        self._lines = JsonLines(path, Cut)
        self.tags = pack(self._scan(), path)

    def row(self, index: int) -> Row:
        cut, place = self._lines[index]
        loader = CutLoader(self._source.load, functools.partial(self._clip, index, cut))
        row = self._row(cut, " ".join(cut.texts()), place, loader)
        stream = self._source.streams.get("data")
        if self._storage and stream:
            with error_context(f"{place}, sequence {cut.id!r}"):
                frames = FeatureLoader(self._storage, functools.partial(self._member, index, cut)).frames(cut)
                row.data = {"data": fit_stream(frames, stream, "data")}
        return row

    def _scan(self) -> Iterator[str]:
        for cuts in self._lines.scan_blocks():
            for index, cut in enumerate(cuts, len(self._durations)):
                if self._storage or not _is_plain(cut):
                    self._check(index, cut)
            self.with_text += sum(map(Cut.has_text, cuts))
            self._durations.fromlist([cut.seconds() for cut in cuts])
            yield from [cut.id for cut in cuts]

    def _check(self, index: int, cut: Cut) -> None:
        try:
            _check_type(cut)
            if self._source.reads_audio:
                check_audio(cut, self._tar_name is not None)
            elif self._storage:
                self._note_features(cut, self._storage)
        except UserError as error:
            raise UserError(f"{self._lines[index][1]}, cut {cut.id!r}: {error}") from None

    def _note_features(self, cut: Cut, storage: Storage) -> None:
        for features in stored_features(cut):
            self.feature_dim = self.feature_dim or features.num_features
            storage.expect(features)

    def _find(self, index: int, cut: Cut) -> tuple[Tar, int]:
        if self.tar is None:
            name = self._tar_name or "a Shar tar, but the manifest is not named cuts.NUMBER.jsonl.gz"
            raise UserError(f"its data should be in {name}. Put the tar beside the manifest, or add it to path.")
        return self.tar, find_member(self.tar, index, len(self.tags), cut.id)

    def _clip(self, index: int, cut: Cut) -> Clip:
        tar, number = self._find(index, cut)
        return tar.clip(number)

    def _member(self, index: int, cut: Cut) -> tuple[str, bytes]:
        tar, number = self._find(index, cut)
        return tar.names()[number], tar.read(number)


class Recordings(Manifest):
    def __init__(self, path: str, source: RecordingSource) -> None:
        super().__init__(path, source)
        self.lines = JsonLines(path, Recording)
        self.tags = pack(self._scan(), path)

    def row(self, index: int) -> Row:
        recording, place = self.lines[index]
        cut = Cut(recording.id, start=0.0, duration=recording.duration, recording=recording)
        return self._row(cut, "", place, CutLoader(self._source.load))

    def _scan(self) -> Iterator[str]:
        for index, recording in enumerate(self.lines.scan()):
            try:
                if self._source.reads_audio:
                    check_recording(recording, in_shar=False)
            except UserError as error:
                raise UserError(f"{self.lines[index][1]}, recording {recording.id!r}: {error}") from None
            self._durations.append(recording.duration)
            yield recording.id


RecordingIndex = dict[str, tuple[Recordings, int]]


def index_recordings(manifests: Sequence[Recordings]) -> RecordingIndex:
    found: RecordingIndex = {}
    for manifest in manifests:
        for index, name in enumerate(manifest.tags):
            if name in found:
                other, number = found[name]
                raise UserError(f"{manifest.lines[index][1]}: {name!r} is in {other.lines[number][1]} too. Rename one.")
            found[name] = manifest, index
    return found


class Supervisions(Manifest):
    def __init__(self, path: str, source: RecordingSource, recordings: RecordingIndex) -> None:
        super().__init__(path, source)
        self._recordings = recordings
        self._lines = JsonLines(path, Supervision)
        self.tags = pack(self._scan(), path)

    def row(self, index: int) -> Row:
        line, place = self._lines[index]
        cut = Cut(line.id, start=line.start, duration=line.duration, channel=line.channel)
        if self._source.reads_audio:
            manifest, number = self._recordings[line.recording_id]
            cut.recording, _ = manifest.lines[number]
        return self._row(cut, line.text or "", place, CutLoader(self._source.load))

    def _scan(self) -> Iterator[str]:
        for index, line in enumerate(self._lines.scan()):
            if self._source.reads_audio and line.recording_id not in self._recordings:
                raise UserError(
                    f"{self._lines[index][1]}: there is no recording {line.recording_id!r}. "
                    "Add its manifest to path, as in ['recordings.jsonl.gz', 'supervisions.jsonl.gz']."
                )
            self.with_text += line.text is not None
            self._durations.append(line.duration)
            yield line.id


def _is_plain(cut: Cut) -> bool:
    """Whether it is the usual cut of one file, which passes all checks. They would take a fifth of the opening."""
    recording = cut.recording
    return (
        cut.type == "MonoCut"
        and cut.start != ABSENT
        and cut.duration != ABSENT
        and cut.channel is not None
        and not cut.tracks
        and not cut.transforms
        and recording is not None
        and not recording.transforms
        and len(recording.sources) == 1
        and recording.sources[0].type == "file"
    )


def _check_type(cut: Cut) -> None:
    if cut.type in _DATA_CUTS:
        is_whole = cut.start != ABSENT and cut.duration != ABSENT and cut.channel is not None
        needed = "start, duration and channel"
    elif cut.type == "PaddingCut":
        is_whole = cut.duration != ABSENT and cut.sampling_rate is not None
        needed = "duration and sampling_rate"
    elif cut.type == "MixedCut":
        is_whole = bool(cut.tracks)
        needed = "tracks"
    else:
        raise UserError(f"its type is {cut.type!r}. Use MonoCut, MultiCut, MixedCut or PaddingCut.")
    if not is_whole:
        raise UserError(f"a {cut.type} needs {needed}. Correct the entry.")
    for track in cut.tracks:
        _check_type(track.cut)
