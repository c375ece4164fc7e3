"""The rows of several shards as one table, whose columns are read separately."""

from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np
import pyarrow as pa

from returnn_core import UserError
from returnn_core.kit import Array, Indices, error_context, suggest
from returnn_core_datasets_huggingface.arrow_files import Shard
from returnn_core_datasets_huggingface.damage import reading
from returnn_core_datasets_huggingface.features import Content, Feature, describe, plain

Position = tuple[int, int]  # The number of a batch, and of a row within it.


@attrs.frozen
class Cast:
    """Another feature for a column. Without `convert` the stored values stay as they are."""

    feature: Feature
    arrow_type: pa.DataType | None = None
    convert: Callable[[pa.Array], pa.Array] | None = None


@attrs.frozen
class _Batch:
    shard: Shard
    first_row: int  # Within the shard.
    columns: pa.RecordBatch


class Table:
    def __init__(self, shards: Sequence[Shard], selection: Indices | None = None) -> None:
        """`selection` lists the stored rows that count, in their order."""
        self.shards = list(shards)
        self.selection = selection
        self.batches: list[_Batch] = []
        for shard in shards:
            first_row = 0
            for columns in shard.batches:
                self.batches.append(_Batch(shard, first_row, columns))
                first_row += len(columns)
        self._starts = np.cumsum([0, *(len(batch.columns) for batch in self.batches)])

    def __len__(self) -> int:
        if self.selection is None:
            return int(self._starts[-1])
        return len(self.selection)

    def locate(self, indices: Indices) -> list[Position]:
        rows = indices if self.selection is None else self.selection[indices]
        batches = self._starts.searchsorted(rows, side="right") - 1
        return list(zip(batches.tolist(), (rows - self._starts[batches]).tolist(), strict=True))

    def place(self, position: Position) -> str:
        batch = self.batches[position[0]]
        return f"{batch.shard.name}, row {batch.first_row + position[1]}"

    def check_unchanged(self, positions: Sequence[Position]) -> None:
        for shard in {self.batches[number].shard for number, _ in positions}:
            _check_unchanged(shard)


class Column:
    """One column of a table. Each batch of it is validated at first use, as pyarrow would follow any offset."""

    def __init__(self, table: Table, name: str, cast: Cast | None = None) -> None:
        self.table = table
        self.name = name
        self._cast = cast
        self._chunks: dict[int, pa.Array] = {}
        first, *others = table.shards
        self.content = self._describe(first)
        for shard in others:
            content = self._describe(shard)
            if content != self.content:
                raise UserError(
                    f"The column {name!r} has another type, other classes or another rate in {shard.name} ({content}) "
                    f"than in {first.name} ({self.content}). Join only files of one kind."
                )

    def __getitem__(self, position: Position) -> pa.Scalar:
        return self.chunk(position[0])[position[1]]

    def chunk(self, number: int) -> pa.Array:
        if number not in self._chunks:
            batch = self.table.batches[number]
            place = f"{self.table.place((number, 0))} and the {len(batch.columns) - 1} after it, column {self.name!r}"
            with reading(place, None):
                values = batch.columns.column(self.name)
                values.validate(full=True)
            if self._cast is not None and self._cast.convert is not None:
                with error_context(place):
                    values = self._cast.convert(values)
            self._chunks[number] = plain(values)
        return self._chunks[number]

    def chunks(self) -> Iterator[pa.Array]:
        """All stored values, whatever the table's selection."""
        for number, batch in enumerate(self.table.batches):
            _check_unchanged(batch.shard)
            yield self.chunk(number)

    def measure(self, function: Callable[[pa.Array], pa.Array]) -> Array:
        """A number for each row of the table. A null gives NaN."""
        numbers = np.concatenate([function(chunk).to_numpy(zero_copy_only=False) for chunk in self.chunks()])
        if self.table.selection is None:
            return numbers
        return numbers[self.table.selection]

    def _describe(self, shard: Shard) -> Content:
        if self.name not in shard.types:
            raise UserError(f"{shard.name} has no column {self.name!r}. {suggest(self.name, shard.types)}")
        arrow_type = shard.types[self.name]
        feature = shard.features.get(self.name)
        if self._cast is not None:
            feature = self._cast.feature
        if self._cast is not None and self._cast.arrow_type is not None:
            arrow_type = self._cast.arrow_type
        with error_context(f"{shard.name}, column {self.name!r}"), reading("its type", None):
            return describe(arrow_type, feature)


def _check_unchanged(shard: Shard) -> None:
    for stamp in shard.stamps:
        stamp.check()
