"""KaldiDirDataset: the utterances of Kaldi data directories."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from returnn_core import BadSequenceError, Stream, UserError, Vocabulary
from returnn_core.kit import Array, FilePath, PackedStrings, error_context, examples, log, require_file
from returnn_core_datasets_audio import Clip, Row, expand_paths
from returnn_core_datasets_corpora.arrays import check_array_options, fit_stream, stream_like
from returnn_core_datasets_corpora.caching import is_marked_local, unmark
from returnn_core_datasets_corpora.kaldi.arks import Arks
from returnn_core_datasets_corpora.kaldi.tables import Table, parse_segment
from returnn_core_datasets_corpora.parts import Part, PartedSource, measure

_FRAMES_PER_SECOND = 100  # Only for sorting, which counts in these units.


class KaldiDirDataset(PartedSource):
    """The audio or the features of each utterance, with its text. docs/corpora.md describes the options."""

    def __init__(
        self,
        path: FilePath | Sequence[FilePath],
        audio: Mapping[str, Any] | None,
        targets: Mapping[str, Any] | Vocabulary | None,
        *,
        targets_post_process: Any = None,
        stored_features: bool = True,
        arrays: Mapping[str, FilePath] | None = None,
        dims: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(audio, targets, targets_post_process=targets_post_process)
        self.arks = Arks(self.watch)
        self.needs_texts = targets is not None
        tables = [self._main_table(name, stored_features) for name in expand_paths(path)]
        has_features = any(self.is_of_features(table) for table in tables)
        arrays, dims = check_array_options(arrays, dims, [*self.streams, *["data"] * has_features])
        directories = [_Directory(table, arrays, self) for table in tables]
        self.join(directories)
        for key in [*["data"] * has_features, *arrays]:
            self.streams[key] = self._stream(directories, key, dims.get(key))

    @staticmethod
    def path_for_cache(items: list[Any], spec: Mapping[str, Any]) -> list[Any]:
        """The tables are read once, and find each other in their folder."""
        return [unmark(item) if is_marked_local(item) else item for item in items]

    def is_of_features(self, table: str) -> bool:
        return not self.reads_audio and os.path.basename(table) not in ("wav.scp", "text")

    def _main_table(self, name: str, stored_features: bool) -> str:
        """The table that says where the data lies. Without data, `text` lists the utterances."""
        if not os.path.isdir(name):
            require_file(name)
            if self.reads_audio and name.removesuffix(".gz").endswith(".ark"):
                raise UserError(f"{name} is an ark. For audio, name its scp file; for features, set audio=None.")
            if not self.reads_audio and not stored_features:
                raise UserError(f"{name} is a table of data, but none is read. Name its folder instead.")
            return name
        choices = ["wav.scp"]
        if not self.reads_audio:
            choices = ["feats.scp"] * stored_features + ["wav.scp", "text"]
        for choice in choices:
            if os.path.exists(os.path.join(name, choice)):
                return os.path.join(name, choice)
        raise UserError(f"{name} has no {' or '.join(choices)}. Name a data directory; for features, set audio=None.")

    def _stream(self, directories: list["_Directory"], key: str, dim: int | None) -> Stream:
        for directory in directories:
            if key not in directory.locations:
                raise UserError(f"{directory.folder} has no feats.scp, unlike other directories in path. Add it.")
        for directory in directories:
            for index, location in enumerate(directory.locations[key]):
                if not location:
                    continue
                with error_context(directory.place(index)):
                    example = self.arks.array(location)
                if example.size:
                    return stream_like(example, dim)
        raise UserError(f"No utterance of {directories[0].folder} has {key!r}. Check the keys in its table.")


class _Directory(Part):
    def __init__(self, table: str, arrays: Mapping[str, str], source: KaldiDirDataset) -> None:
        self.path = table
        self.folder = os.path.dirname(table) or "."
        self.locations: dict[str, PackedStrings] = {}
        self._source = source
        self._recordings: PackedStrings | None = None
        self._windows: Array | None = None
        if source.is_of_features(table):
            features = self._read_locations([table])
            self.tags = PackedStrings.of(features)
            self.locations["data"] = PackedStrings.of(features.values())
        else:
            self._read_recordings(Table(table))
        self._texts = self._read_texts()
        for key, name in arrays.items():
            self.locations[key] = self._read_column(os.path.join(self.folder, name))

    def place(self, index: int) -> str:
        return f"{self.path}, sequence {self.tags[index]!r}"

    def row(self, index: int) -> Row:
        row = Row(self.tags[index], self._texts[index], place=self.path)
        with error_context(self.place(index)):
            if self._source.reads_audio:
                row.audio = self._clip(index)
            row.data = {key: self._array(index, key) for key in self.locations}
        return row

    def durations(self) -> Array:
        if self._recordings is None:
            frames = self._read_numbers("utt2num_frames")
            if frames is None:
                frames = measure(self, lambda index: len(self._array(index, "data")))
            return (frames + 0.5) / _FRAMES_PER_SECOND  # The half keeps rounding from taking a frame.
        if self._windows is not None and not np.isnan(self._windows[:, 1]).any():
            return self._windows[:, 1]
        stated = self._read_numbers("utt2dur")
        if stated is not None:
            return stated
        if not self._source.reads_audio:
            raise UserError(
                f"{self.folder} has no utt2dur to sort by. Add it, or use a seq_ordering that does not sort."
            )
        return measure(self, lambda index: self._clip(index).seconds())

    def _array(self, index: int, key: str) -> Array:
        location = self.locations[key][index]
        if not location:
            raise BadSequenceError(f"it has no {key!r}. Add that, or leave it out with seq_list_filter_file.")
        return fit_stream(self._source.arks.array(location), self._source.streams[key], key)

    def _clip(self, index: int) -> Clip:
        clip = self._source.arks.clip((self._recordings or ())[index])
        if self._windows is None:
            return clip
        start, duration, channel = self._windows[index].tolist()
        clip = attrs.evolve(clip, start=start)
        if not math.isnan(duration):
            clip = attrs.evolve(clip, duration=duration)
        if channel >= 0:
            clip = attrs.evolve(clip, channel=int(channel))
        return clip

    def _optional_table(self, name: str) -> Table | None:
        path = os.path.join(self.folder, name)
        return Table(path) if os.path.lexists(path) else None

    def _read_recordings(self, recordings: Table) -> None:
        if self._source.reads_audio:
            recordings.require_files()
            with error_context(recordings.path):
                self._source.arks.expect(recordings.values.values())
        table = self._optional_table("segments")
        if table is None:
            self.tags = PackedStrings.of(recordings.values)
            self._recordings = recordings.column(self.tags)
            return
        segments = {key: parse_segment(table, key) for key in table.values}
        for key, segment in segments.items():
            if self._source.reads_audio and segment.recording not in recordings.values:
                raise UserError(f"{table.place(key)}: {segment.recording!r} is not in {recordings.path}. Add it there.")
        self.tags = PackedStrings.of(segments)
        self._recordings = recordings.column(segment.recording for segment in segments.values())
        self._windows = np.array([segment[1:] for segment in segments.values()], np.float64).reshape(-1, 3)

    def _read_texts(self) -> PackedStrings:
        table = self._optional_table("text")
        if table is None and self._source.needs_texts:
            raise UserError(f"{self.folder} has no file 'text'. Add it, or set targets=None.")
        if table is None:
            return PackedStrings.of([""] * len(self.tags))
        absent = [tag for tag in self.tags if tag not in table.values]
        if absent and self._source.needs_texts:
            raise UserError(
                f"{table.path} has no line for {examples(absent)}. Add them as KEY TEXT, or remove them everywhere."
            )
        if absent:
            log.warning("%s has no line for %s, so their text is empty.", table.path, examples(absent))
        unused = table.values.keys() - set(self.tags)
        if unused:
            log.warning("%s has texts without data, which are left out: %s.", table.path, examples(sorted(unused)))
        return table.column(self.tags)

    def _read_numbers(self, name: str) -> Array | None:
        table = self._optional_table(name)
        if table is None or any(tag not in table.values for tag in self.tags):
            return None
        return np.array([table.number(tag) for tag in self.tags])

    def _read_column(self, pattern: str) -> PackedStrings:
        locations = self._read_locations(expand_paths(pattern))
        absent = [tag for tag in self.tags if tag not in locations]
        if absent:
            log.warning("%s has nothing for %s, so reading them will fail.", pattern, examples(absent))
        return PackedStrings.of(locations.get(tag, "") for tag in self.tags)

    def _read_locations(self, paths: list[str]) -> dict[str, str]:
        locations: dict[str, str] = {}
        for path in paths:
            if path.removesuffix(".gz").endswith(".scp"):
                table = Table(path)
                table.require_files()
                with error_context(path):
                    self._source.arks.expect(table.values.values())
                entries = list(table.values.items())
            else:
                entries = list(self._source.arks.scan(path))
            for key, location in entries:
                if locations.setdefault(key, location) != location:
                    raise UserError(f"{path}: {key!r} is at {locations[key]} and at {location}. Remove one.")
        return locations
