"""ParquetDataset: recordings and their texts in parquet files, as the Hugging Face hub has them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from returnn_core import BadSequenceError, Vocabulary
from returnn_core.kit import Array, FilePath, Indices, PackedStrings, log
from returnn_core_datasets_audio import Clip, RecordingSource, Row, expand_paths
from returnn_core_datasets_huggingface import parquet_columns as columns
from returnn_core_datasets_huggingface.features import feature_type
from returnn_core_datasets_huggingface.parquet_files import ParquetFile
from returnn_core_datasets_huggingface.row_groups import RowGroups


class ParquetDataset(RecordingSource):
    """A `Source` with OggZipDataset's keys. docs/huggingface.md describes its options."""

    def __init__(
        self,
        path: FilePath | Sequence[FilePath],
        audio: Mapping[str, Any] | None,
        targets: Mapping[str, Any] | Vocabulary | None,
        *,
        targets_post_process: Any = None,
        audio_column: str | None = None,
        text_column: str | None = None,
        tag_column: str | None = None,
        duration_column: str | None = None,
    ) -> None:
        super().__init__(audio, targets, targets_post_process=targets_post_process)
        self._files = [ParquetFile(name) for name in expand_paths(path)]
        first = self._files[0]
        self._needs_text = targets is not None
        self._text_column = text_column or columns.find_text_column(first, self._needs_text)
        self._texts = self._read_texts()
        self._tags = self._read_tags(tag_column)
        self._durations = self._read_durations(duration_column or columns.find_duration_column(first))
        self._starts = np.cumsum([0, *map(len, self._files)])
        self._groups = None
        self._stated_rate = None
        if audio is not None:
            audio_column = audio_column or columns.find_audio_column(first)
            for file in self._files:
                columns.check_audio(file, audio_column)
                self.watch(file.name)
            self._groups = RowGroups(self._files, audio_column)
            feature = first.features.get(audio_column)
            if feature_type(feature) == "Audio" and not audio.get("sample_rate"):
                self._stated_rate = first.features[audio_column].get("sampling_rate")

    def tags(self) -> Sequence[str]:
        return self._tags

    def durations(self) -> Array | None:
        if self._durations is None:
            return None
        return np.nan_to_num(self._durations, posinf=0, neginf=0)

    def rows(self, indices: Indices) -> Iterator[Row]:
        owners = self._starts.searchsorted(indices, side="right") - 1
        for owner in set(owners.tolist()):
            self._files[owner].stamp.check()
        clips = [None] * len(indices) if self._groups is None else self._groups.clips(indices)
        for index, owner, clip in zip(indices.tolist(), owners.tolist(), clips, strict=True):
            if self._stated_rate and clip is not None:
                self._compare_rate(clip)
            place = f"{self._files[owner].name}, row {index - self._starts[owner]}"
            yield Row(self._tags[index], self._text(index, place), clip, place=place, duration=self._duration(index))

    def fingerprint(self) -> int:
        """Tells a resumed run that a pattern or range stands for other data, which its name does not."""
        return sum(os.path.getsize(file.name) for file in self._files)

    def close(self) -> None:
        if self._groups is not None:
            self._groups.close()
        super().close()

    def _read_texts(self) -> pa.Array | None:
        if self._text_column is None:
            return None
        pieces = [piece for file in self._files for piece in columns.read_texts(file, self._text_column)]
        return pa.chunked_array(pieces, pa.large_string()).combine_chunks()

    def _read_tags(self, column: str | None) -> PackedStrings:
        if column is not None:
            return PackedStrings.of(self._tags_in(column))
        if "id" in self._files[0].types:
            with suppress(columns.NoTagsError):
                ids = list(self._tags_in("id"))
                if len(set(ids)) == len(ids):
                    return PackedStrings.of(ids)
            # In some corpora it numbers the sentences, which several people have read.
            log.warning(
                "%s: the column 'id' has repeated values, nulls or fractions, so tags are FILE/ROW. "
                "To choose a column, set tag_column.",
                self._files[0].name,
            )
        if self._texts is None:
            for file in self._files:
                file.confirm_size()
        # Without the folder, since a cache keeps only the file's name.
        names = [(os.path.basename(file.name), len(file)) for file in self._files]
        return PackedStrings.of(f"{name}/{row}" for name, size in names for row in range(size))

    def _tags_in(self, column: str) -> Iterator[str]:
        return chain.from_iterable(columns.read_tags(file, column) for file in self._files)

    def _read_durations(self, column: str | None) -> Array | None:
        if column is None:
            return None
        pieces = [piece for file in self._files for piece in columns.read_durations(file, column)]
        return np.concatenate([np.empty(0), *pieces])

    def _text(self, index: int, place: str) -> str:
        if self._texts is None:
            return ""
        text: str | None = self._texts[index].as_py()
        if text is None and self._needs_text:
            raise BadSequenceError(f"{place}: {self._text_column!r} has no text. Fill it in, or set targets=None.")
        return text or ""

    def _duration(self, index: int) -> float | None:
        if self._durations is None or not np.isfinite(self._durations[index]):
            return None
        return float(self._durations[index])

    def _compare_rate(self, clip: Clip) -> None:
        """Only for the first recording. The source warns by itself if later ones differ from it."""
        stated, self._stated_rate = self._stated_rate, None
        with suppress(BadSequenceError):  # Reading the sequence reports it.
            _, rate = self.load(clip)
            if stated not in (None, rate):
                log.warning(
                    "%s has audio at %d Hz, which the library datasets would resample to %s Hz. "
                    "To do so here, add 'sample_rate': %s and 'resample': True to the option audio.",
                    self._files[0].name,
                    rate,
                    stated,
                    stated,
                )
