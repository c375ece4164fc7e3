"""One parquet file: its footer, and the values of its columns."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from returnn_core import UserError
from returnn_core.kit import FileStamp, require_file, suggest
from returnn_core_datasets_huggingface.damage import REMEDY, reading
from returnn_core_datasets_huggingface.decoded_audio import is_decoded_audio
from returnn_core_datasets_huggingface.features import Feature, can_hold_audio, plain, stored_features

# pyarrow reserves room for all the rows asked for, however many a damaged footer claims.
_ROWS_AT_ONCE = 1 << 14
_RECORDINGS_AT_ONCE = 16


class ParquetFile:
    """It holds no descriptor, so any number of files can be open."""

    def __init__(self, path: str) -> None:
        if os.path.isdir(path):
            raise UserError(f"{path} is a folder. Name the files of one split, as in {path}/train-*.parquet.")
        self.name = require_file(path)
        self.stamp = FileStamp(self.name)
        with reading(f"{self.name}, footer", self.stamp), pq.ParquetFile(self.name) as file:
            self._footer = file.metadata
            self.types: dict[str, pa.DataType] = {}
            self.features: dict[str, Feature] = {}
            self._ways: dict[str, list[str]] = {}
            self._add_columns(file.schema_arrow, stored_features(file.schema_arrow, self.name), [])
            self._leaves = [column.path for column in file.schema]
            self.group_sizes = [self._footer.row_group(group).num_rows for group in range(file.num_row_groups)]
        if sum(self.group_sizes) != self._footer.num_rows or min(self.group_sizes, default=0) < 0:
            raise UserError(f"{self.name}, footer: its numbers of rows disagree. {REMEDY}")

    def __len__(self) -> int:
        return int(self._footer.num_rows)

    def type_of(self, column: str) -> pa.DataType:
        if column not in self.types:
            raise UserError(f"{self.name} has no column {column!r}. {suggest(column, self.types)}")
        return self.types[column]

    def column(self, name: str) -> Iterator[pa.Array]:
        """A column of small values, in pieces. This reads no other column."""
        for piece in self._pieces(name, range(len(self.group_sizes)), _ROWS_AT_ONCE):
            yield plain(piece)

    def recordings(self, name: str, group: int) -> Iterator[pa.Array]:
        """A row group's values of a column of large ones, in pieces."""
        return self._pieces(name, [group], _RECORDINGS_AT_ONCE)

    def confirm_size(self) -> None:
        """Read a column only to see that the file has the rows that it claims. An audio's path is a small one."""
        if not self._leaves:
            raise UserError(f"{self.name} has no columns. {REMEDY}")
        leaf = next((leaf for leaf in self._leaves if leaf.endswith(".path")), self._leaves[0])
        for _ in self._pieces(leaf, range(len(self.group_sizes)), _RECORDINGS_AT_ONCE):
            pass

    def uncompressed_range(self, leaf: str, group: int) -> tuple[int, int] | None:
        """The offset and size of the pages of a column such as `audio.bytes`, unless they are compressed."""
        with reading(f"{self.name}, footer", self.stamp):
            chunk = self._footer.row_group(group).column(self._leaves.index(leaf))
            if chunk.compression != "UNCOMPRESSED":
                return None
            start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
            return start, chunk.total_compressed_size

    def _add_columns(self, fields: Iterable[pa.Field], features: Feature, way: list[str]) -> None:
        """The fields of a struct are columns too, with names such as "json.text"."""
        for field in fields:
            name = ".".join([*way, field.name])
            if way and name in self.types:
                continue
            self.types[name] = field.type
            self.features[name] = features.get(field.name) if isinstance(features, Mapping) else None
            self._ways[name] = [*way, field.name]
            if pa.types.is_struct(field.type) and not can_hold_audio(field.type) and not is_decoded_audio(field.type):
                self._add_columns(field.type, self.features[name], self._ways[name])

    def _values(self, batch: pa.RecordBatch, column: str) -> pa.Array:
        if column not in self._ways:  # A leaf that is read only to count the rows.
            return batch.column(0)
        outer, *inner = self._ways[column]
        return functools.reduce(pc.struct_field, inner, batch.column(outer))

    def _pieces(self, column: str, groups: Sequence[int], size: int) -> Iterator[pa.Array]:
        self.stamp.check()
        with (
            reading(self.name, self.stamp),
            pq.ParquetFile(self.name, metadata=self._footer, page_checksum_verification=True) as file,
        ):
            for group in groups:
                place = f"{self.name}, row group {group}, column {column!r}"
                count = 0
                with reading(place, None):
                    for batch in file.iter_batches(size, [group], [column], use_threads=False):
                        batch.validate(full=True)
                        count += len(batch)
                        yield self._values(batch, column)
                if count != self.group_sizes[group]:
                    raise UserError(f"{place}: it has {count:,} of {self.group_sizes[group]:,} rows. {REMEDY}")
