"""SimpleHDFWriter: a file for HDFDataset from padded batches."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from returnn_core import UserError
from returnn_core.kit import Array, FilePath, error_context
from returnn_core_datasets_hdf.appending import TEXT, Appender, describe_target, stored_dtype, target_array_name
from returnn_core_datasets_hdf.draft import Draft
from returnn_core_datasets_hdf.extending import appenders_to_extend
from returnn_core_datasets_hdf.flattening import as_array, axis_lengths, without_padding
from returnn_core_datasets_hdf.layout import INPUTS
from returnn_core_datasets_hdf.strings import encode, fixed_width


class SimpleHDFWriter:
    """Writes padded batches to a file for HDFDataset. It appears at `close()`, or when a `with` block ends well.

    `dim` is the size of the last axis, or the number of classes. `ndim` counts the axes of one sequence, so sparse data
    needs 1. `extra_type` declares further keys as `{key: (dim, ndim, dtype)}`.
    """

    def __init__(
        self,
        filename: FilePath,
        dim: int | None,
        labels: Sequence[str] | None = None,
        ndim: int | None = None,
        extra_type: Mapping[str, tuple[int | None, int, Any]] | None = None,
        swmr: bool = False,
        extend_existing_file: bool = False,
        extra_labels: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.filename = os.fspath(filename)
        self.dim = dim
        self.labels = labels
        if ndim is None:
            ndim = 1 if dim is None else 2
        self.ndim = ndim
        self.extend_existing_file = extend_existing_file
        if not extend_existing_file and os.path.exists(filename):
            raise UserError(f"{filename} exists already. Remove it, or pass extend_existing_file=True.")
        with error_context(self.filename):
            if swmr:
                raise UserError("swmr=True is not supported, as the file appears only when complete. Remove it.")
            self._labels = encode(() if labels is None else labels, "label")
            if self._labels and len(self._labels) != dim:
                raise UserError(f"There are {len(self._labels)} labels, but dim is {dim}. Give one for each class.")
            self._extra_labels = {key: encode(names, "label") for key, names in (extra_labels or {}).items()}
            self._keys = {key: _declared(key, spec) for key, spec in (extra_type or {}).items()}
        self._extra_dims = {key: spec[0] for key, spec in (extra_type or {}).items()}
        self._tags = Appender("seqTags", TEXT, ())
        self._lengths: Appender | None = None  # From the first sequence on, which fixes the keys.
        self._continues = False
        if extend_existing_file:
            existing = appenders_to_extend(self.filename, dim, self._labels, self._keys)
            if existing:
                self._tags, self._lengths, self._keys = existing
                self._continues = True
        self._draft = Draft(filename, from_copy=self._continues)

    @property
    def tmp_filename(self) -> str:
        """Where the file lies until it is closed."""
        return self._draft.temporary

    def insert_batch(
        self,
        inputs: ArrayLike,
        seq_len: Sequence[int] | Array | Mapping[int, Sequence[int] | Array],
        seq_tag: Sequence[str | bytes] | Array,
        extra: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Add a batch that is padded exactly to its longest sequence. One that is refused changes nothing.

        `seq_len` is a list, or `{axis: list}` for several dynamic axes. `extra` has further keys, stored whole.
        """
        with error_context(self.filename):
            if not self._draft.is_open:
                raise UserError("The writer is closed, or has failed. Open a new one.")
            batch = as_array(inputs, "inputs")
            if isinstance(seq_tag, str | bytes) or batch.shape[:1] != (len(seq_tag),):
                raise UserError(
                    f"seq_tag is {seq_tag!r:.80} for inputs of the shape {batch.shape}. Give one tag a row."
                )
            if not len(batch):
                return
            tags = np.array(encode(seq_tag, "tag"), object)
            frames, lengths = self._frames_and_lengths(batch, seq_len, extra or {})
            keys = self._appenders_for(frames)
            frames = {key: keys[key].conform(rows, key) for key, rows in frames.items()}
        table = np.zeros((len(tags), max(len(keys), 2)), np.int32)  # Without targets, RETURNN wants a dummy column.
        for column, key in enumerate(["data", *sorted(keys.keys() - {"data"})]):
            table[:, column] = lengths[key]
        self._keys = keys
        if self._lengths is None:
            self._lengths = Appender("seqLengths", table.dtype, table.shape[1:])
        with self._draft.writing():
            for key, rows in frames.items():
                keys[key].add(rows, self._draft.root)
            self._tags.add(tags, self._draft.root)
            self._lengths.add(table[:, : self._lengths.row_shape[0]], self._draft.root)

    def close(self) -> None:
        """Finish the file and give it its name."""
        if not self._draft.is_open:
            return
        root = self._draft.root
        with self._draft.writing():
            lengths = self._lengths or Appender("seqLengths", np.dtype(np.int32), (2,))
            for appender in (self._tags, lengths, *self._keys.values()):
                appender.flush(root)
            root.attrs["numSeqs"] = self._tags.rows
            root.attrs["numTimesteps"] = self._keys["data"].rows if "data" in self._keys else 0
            if not self._continues:
                self._describe()
        self._draft.publish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self._draft.discard()
        else:
            self.close()

    def _frames_and_lengths(
        self, batch: Array, seq_len: Any, extra: Mapping[str, ArrayLike]
    ) -> tuple[dict[str, Array], dict[str, Array | int]]:
        if batch.ndim != self.ndim + 1:
            raise UserError(
                f"inputs has the shape {batch.shape}, but ndim={self.ndim} means {self.ndim + 1} axes with that of "
                "the batch. Pass ndim=1 for sparse data."
            )
        table = axis_lengths(seq_len, batch.shape)
        frames = {"data": without_padding(batch, table)}
        if self.dim and frames["data"].ndim > 1 and batch.shape[-1] != self.dim:
            raise UserError(f"inputs has the shape {batch.shape}, but dim is {self.dim}. Make the last axis agree.")
        lengths: dict[str, Array | int] = {"data": table.prod(axis=1)}
        derived = {"sizes": table} if table.shape[1] > 1 else {}
        taken = extra.keys() & {"data", *derived}
        if taken:
            raise UserError(f"The key {taken.pop()!r} of extra is used for the inputs. Choose another name.")
        for key, value in {**extra, **derived}.items():
            rows = as_array(value, f"the extra {key!r}")
            if rows.shape[:1] != batch.shape[:1]:
                raise UserError(f"The extra {key!r} has the shape {rows.shape}. Give it {len(batch)} rows, one a tag.")
            lengths[key] = length = rows.shape[1] if rows.ndim > 1 else 1
            frames[key] = rows.reshape(len(rows) * length, *rows.shape[2:]).copy()
        return frames, lengths

    def _appenders_for(self, frames: Mapping[str, Array]) -> dict[str, Appender]:
        missing = self._keys.keys() - frames.keys()
        if missing:
            raise UserError(f"This batch lacks the extra {min(missing)!r}. Give every key in every batch.")
        new = [key for key in frames if key not in self._keys]
        if new and self._lengths:
            raise UserError(f"Earlier sequences lack the extra {new[0]!r}. Give every key from the first batch on.")
        names = {key: INPUTS if key == "data" else target_array_name(key) for key in new}
        return self._keys | {
            key: Appender(name, stored_dtype(frames[key].dtype, key), frames[key].shape[1:])
            for key, name in names.items()
        }

    def _describe(self) -> None:
        root = self._draft.root
        root.attrs.update(inputPattSize=self.dim or 1, numLabels=self.dim or 1, numDims=1)
        root["labels"] = fixed_width(self._labels)
        for key, appender in self._keys.items():
            if key != "data":
                dim = appender.row_shape[-1] if appender.row_shape else self._extra_dims.get(key) or 1
                describe_target(root, key, dim, 1 + len(appender.row_shape), self._extra_labels.get(key))


def _declared(key: str, spec: Any) -> Appender:
    match spec:
        case (_, 0 | 1, dtype) if key != "data":
            return Appender(target_array_name(key), stored_dtype(dtype, key), ())
        case (int() | np.integer() as dim, 2, dtype) if key != "data":
            return Appender(target_array_name(key), stored_dtype(dtype, key), (int(dim),))
    raise UserError(
        f"extra_type has {key!r}: {spec!r}. Use a key other than 'data' with (dim, ndim, dtype), where ndim is 1 or 2."
    )
