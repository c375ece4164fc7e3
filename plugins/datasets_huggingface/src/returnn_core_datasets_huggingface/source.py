"""A table's rows as sequences."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from returnn_core import BadSequenceError, EpochContext, Seq, UserError
from returnn_core.kit import Array, Indices, PackedStrings, error_context
from returnn_core_datasets_huggingface.features import is_binary, is_list
from returnn_core_datasets_huggingface.keys import Key
from returnn_core_datasets_huggingface.opening import Columns, open_table
from returnn_core_datasets_huggingface.table import Column, Position


@attrs.frozen(kw_only=True)
class TableOptions:
    """HuggingFaceDataset's own options."""

    dataset_opts: Any
    data_format: Mapping[str, Any]
    use_file_cache: bool
    map_func: Callable[[Any], Any] | None
    rename_columns: Mapping[str, str] | None
    cast_columns: Mapping[str, Any] | None
    seq_tag_column: str | None
    sorting_seq_len_column: str | None
    sorting_seq_len_column_data: str | None


class TableSource:
    """A `Source`. Tags and lengths come from their own columns and from offsets, so they load no audio."""

    def __init__(self, options: TableOptions) -> None:
        self._options = options
        with ExitStack() as copies:
            self._table = open_table(options.dataset_opts, options.use_file_cache, options.map_func, copies)
            columns = Columns(self._table, options.rename_columns, options.cast_columns)
            self._keys = _keys(columns, options.data_format)
            self._tag_column = _tag_column(columns, options.seq_tag_column)
            self._length_column = _length_column(columns, options.sorting_seq_len_column)
            self._measured_column = _measured_column(columns, options.sorting_seq_len_column_data)
            self._copies = copies.pop_all()
        self.streams = {name: key.stream for name, key in self._keys.items()}
        self.target_keys = list(self.streams)
        self.can_sort = self._length_column is not None or self._measured_column is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._options,)  # Pickling the table would copy the files' content.

    def __len__(self) -> int:
        return len(self._table)

    def tags(self) -> Sequence[str]:
        return self._tags

    def lengths(self) -> Mapping[str, Array]:
        stored = {name: key.column for name, key in self._keys.items() if key.is_stored_list}
        return {name: _sizes(column) for name, column in stored.items()}

    def sort_lengths(self) -> Array:
        if self._length_column is not None:
            return np.nan_to_num(self._length_column.measure(lambda values: values))
        if self._measured_column is not None:
            return _sizes(self._measured_column)
        raise UserError(
            "This ordering needs lengths. Name a column of them in sorting_seq_len_column, "
            "or a column to measure in sorting_seq_len_column_data."
        )

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        positions = self._table.locate(indices)
        self._table.check_unchanged(positions)  # Touching the mapping of a file that has shrunk ends the process.
        try:
            seqs = [Seq(tag, {}) for tag in self._tags_at(indices, positions)]
            for name, key in self._keys.items():
                self._fill(seqs, positions, name, key, epoch)
            return seqs
        finally:
            self._table.check_unchanged(positions)

    def fingerprint(self) -> int:
        """Tells a resumed run that a folder holds other data, which its name does not."""
        return sum(batch.columns.get_total_buffer_size() for batch in self._table.batches)

    def close(self) -> None:
        self._copies.close()

    def _fill(self, seqs: list[Seq], positions: list[Position], name: str, key: Key, epoch: EpochContext) -> None:
        self._table.check_unchanged(positions)
        random_states: Sequence[np.random.RandomState | None] = [None] * len(seqs)
        if key.encoder is not None and key.encoder.is_random:
            random_states = epoch.random_states([seq.tag for seq in seqs], name)
        for seq, position, random_state in zip(seqs, positions, random_states, strict=True):
            if key.column.content.audio is not None:  # Decoding the last row has left time for the file to shrink.
                self._table.check_unchanged([position])
            value = key.column[position]
            try:
                seq.data[name] = key.array(value, random_state)
            except UserError:  # The place is worded only now, as that takes longer than reading a short row.
                with error_context(f"{self._table.place(position)}, column {name!r}, sequence {seq.tag!r}"):
                    raise

    def _tags_at(self, indices: Indices, positions: list[Position]) -> list[str]:
        if self._tag_column is None:
            return [f"seq-{index}" for index in indices.tolist()]
        tags = []
        for position in positions:
            tag = self._tag_column[position].as_py()
            if tag is None:
                raise BadSequenceError(f"{self._table.place(position)}: the tag is null. Use another seq_tag_column.")
            tags.append(str(tag))
        return tags

    @cached_property
    def _tags(self) -> Sequence[str]:
        if self._tag_column is None:
            return PackedStrings.of(f"seq-{index}" for index in range(len(self)))
        try:
            tags = PackedStrings.of(str(tag) for chunk in self._tag_column.chunks() for tag in chunk.to_pylist())
        except ValueError:
            raise UserError(
                f"{self._table.shards[0].name}, or a file after it: a tag has a NUL. Use another seq_tag_column."
            ) from None
        if self._table.selection is None:
            return tags
        return PackedStrings.of(tags.take(self._table.selection))


def _keys(columns: Columns, data_format: Mapping[str, Any]) -> dict[str, Key]:
    if not isinstance(data_format, Mapping) or not data_format:
        raise UserError(f"data_format is {data_format!r:.80}. Use a dict with a description for each column.")
    keys = {}
    for name, description in data_format.items():
        column = columns.get(name, "data_format")
        with error_context(f"data_format[{name!r}], for {column.table.shards[0].name}"):
            keys[name] = Key(name, description, column)
    return keys


def _tag_column(columns: Columns, name: str | None) -> Column | None:
    if name is None:
        return None
    column = columns.get(name, "seq_tag_column, which may be None,")
    content = column.content
    if content.axes or not (content.dtype == "string" or "int" in content.dtype):
        raise UserError(f"seq_tag_column {name!r} has {content}. Use a column of texts or whole numbers, or None.")
    return column


def _length_column(columns: Columns, name: str | None) -> Column | None:
    if name is None:
        return None
    column = columns.get(name, "sorting_seq_len_column")
    if column.content.axes or column.content.dtype == "string":
        raise UserError(f"sorting_seq_len_column {name!r} has {column.content}. Use sorting_seq_len_column_data.")
    return column


def _measured_column(columns: Columns, name: str | None) -> Column | None:
    if name is None:
        return None
    column = columns.get(name, "sorting_seq_len_column_data")
    if not column.content.axes and column.content.dtype != "string":
        raise UserError(f"sorting_seq_len_column_data {name!r} has single numbers. Use sorting_seq_len_column.")
    return column


def _sizes(column: Column) -> Array:
    """The items of a list, the characters of a text, or the bytes of an encoded recording. A null has none."""
    measure = _audio_bytes if column.content.audio is not None else _item_counts
    return np.asarray(np.nan_to_num(column.measure(measure)), np.int64)


def _item_counts(values: pa.Array) -> pa.Array:
    if is_list(values.type):
        return pc.list_value_length(values)
    return pc.utf8_length(values)


def _audio_bytes(values: pa.Array) -> pa.Array:
    if is_binary(values.type):
        return pc.binary_length(values)
    if not pa.types.is_struct(values.type):
        return pa.array([_file_size(path) for path in values.to_pylist()], pa.int64())
    stored = pc.binary_length(values.field("bytes").cast(pa.large_binary())).to_pylist()
    paths = [None] * len(values)
    if values.type.get_field_index("path") >= 0:
        paths = values.field("path").to_pylist()
    return pa.array([size or _file_size(path) for size, path in zip(stored, paths, strict=True)], pa.int64())


def _file_size(path: str | None) -> int:
    """Reading the sequence reports a missing file, where skip_bad_seqs applies."""
    if path and os.path.isfile(path):
        return os.path.getsize(path)
    return 0
