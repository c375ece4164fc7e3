"""MegatronDataset: token ids in the `.bin` and `.idx` files of Megatron-LM."""

import os
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core import BadSequenceError, EpochContext, Seq, Stream, UserError, Vocabulary
from returnn_core.kit import Array, FilePath, FileStamp, Indices, whole_number
from returnn_core_datasets_text.computed_tags import ComputedTags
from returnn_core_datasets_text.encoding import open_vocabulary
from returnn_core_datasets_text.file_list import Numbering, Paths, listed
from returnn_core_datasets_text.reading import naming_failures, read_spans

_MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQQ")  # Magic, version, dtype code, number of sequences, number of document bounds.
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_REMEDY = "Restore both files, or create them again."


class MegatronDataset:
    """One sequence for each entry of the index. `data_file` and `index_file` are paths, or lists of equal length."""

    def __init__(
        self,
        *,
        data_file: Paths,
        index_file: Paths,
        vocab_size: int,
        vocab: Vocabulary | Mapping[str, Any] | None = None,
    ) -> None:
        vocab_size = whole_number(vocab_size, "vocab_size", 1)
        if vocab_size > 2**31:
            raise UserError(f"vocab_size is {vocab_size}, but ids are delivered as int32. Use at most {2**31}.")
        labels = None
        if vocab:
            labels = open_vocabulary(vocab, "vocab").labels
            if len(labels) != vocab_size:
                raise UserError(f"vocab_size is {vocab_size}, but vocab has {len(labels)} labels. Correct one of them.")
        self.streams = {"data": Stream("int32", sparse=True, dim=vocab_size, labels=labels)}

        data_files, index_files = listed(data_file), listed(index_file)
        if not data_files or len(data_files) != len(index_files):
            raise UserError(
                f"There are {len(data_files)} data files and {len(index_files)} index files. Give one index for each."
            )
        self._parts = [_Part(data, index, vocab_size) for data, index in zip(data_files, index_files, strict=True)]
        names = set()
        for part in self._parts:
            if part.name in names:
                raise UserError(f"Two index files are named {part.name!r}, so their tags would clash. Rename one.")
            names.add(part.name)
        self._numbering = Numbering(len(part.lengths) for part in self._parts)

    def __len__(self) -> int:
        return len(self._numbering)

    def tags(self) -> Sequence[str]:
        return ComputedTags(len(self), self._tags_at)

    def lengths(self) -> dict[str, Array]:
        return {"data": np.concatenate([part.lengths for part in self._parts])}

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        return self._numbering.gather(indices, lambda number, own: self._parts[number].read(own))

    def _tags_at(self, indices: Indices) -> list[str]:
        return self._numbering.gather(indices, lambda number, own: self._parts[number].tags(own))


class _Part:
    """One data file with its index."""

    def __init__(self, data_file: FilePath, index_file: FilePath, vocab_size: int) -> None:
        self._data = FileStamp(data_file)
        self._index = FileStamp(index_file)
        self._vocab_size = vocab_size
        self.name = os.path.basename(self._index.path).removesuffix(".idx")
        with naming_failures(self._index.path), open(self._index.path, "rb") as file:
            self._dtype, count, bound_count = self._parse_header(file.read(_HEADER.size))
            self.lengths = np.fromfile(file, "<i4", count)
            self._offsets = np.fromfile(file, "<i8", count)
            self._bounds = np.fromfile(file, "<i8", bound_count)
            self._index.check()
            self._check_bounds()
            self._check_entries()

    def tags(self, indices: Indices) -> list[str]:
        documents = np.searchsorted(self._bounds, indices, "right") - 1
        places = zip(documents.tolist(), (indices - self._bounds[documents]).tolist(), strict=True)
        return [f"{self.name}/doc-{document}/seq-{entry}" for document, entry in places]

    def read(self, indices: Indices) -> list[Seq]:
        sizes = self.lengths[indices].astype(np.int64) * self._dtype.itemsize
        contents = read_spans(self._data, self._offsets[indices], sizes)
        self._index.check()
        seqs = []
        for tag, content in zip(self.tags(indices), contents, strict=True):
            ids = np.frombuffer(content, self._dtype)
            outside = ids[(ids < 0) | (ids >= self._vocab_size)]
            if len(outside):
                raise BadSequenceError(
                    f"{self._data.path}, {tag!r}: the id {outside[0]} is outside the vocab_size of {self._vocab_size}. "
                    "Correct vocab_size, or restore the file."
                )
            seqs.append(Seq(tag, {"data": ids.astype(np.int32)}))
        return seqs

    def _parse_header(self, header: bytes) -> tuple[np.dtype[Any], int, int]:
        """The dtype and the two counts. These are checked against the file's size before anything is allocated."""
        path = self._index.path
        if len(header) < _HEADER.size or not header.startswith(_MAGIC):
            raise UserError(f"{path} does not start with the header of a Megatron index. Name the .idx file.")
        _, version, code, count, bound_count = _HEADER.unpack(header)
        if version != 1:
            raise UserError(f"{path}, byte 9: the version is {version}. Use an index of version 1.")
        if code not in _DTYPES:
            raise UserError(f"{path}, byte 17: the dtype code {code} is no integer type. Use a file of token ids.")
        expected = _HEADER.size + 12 * count + 8 * bound_count
        size = os.path.getsize(path)
        if size != expected:
            raise UserError(
                f"{path} has {size} bytes, but its header lists {count} sequences and {bound_count} document bounds, "
                f"which take {expected}. {_REMEDY}"
            )
        return np.dtype(_DTYPES[code]), count, bound_count

    def _check_bounds(self) -> None:
        bounds, count = self._bounds, len(self.lengths)
        if not len(bounds) or bounds[0] != 0 or bounds[-1] != count or (bounds[1:] < bounds[:-1]).any():
            raise UserError(f"{self._index.path}: the document bounds do not rise from 0 to {count}. {_REMEDY}")

    def _check_entries(self) -> None:
        size = os.path.getsize(self._data.path)
        last_offsets = size - self.lengths.astype(np.int64) * self._dtype.itemsize
        outside = np.flatnonzero((self.lengths < 0) | (self._offsets < 0) | (self._offsets > last_offsets))
        if len(outside):
            entry = outside[0]
            raise UserError(
                f"{self._index.path}, entry {entry}: {self.lengths[entry]} ids at byte {self._offsets[entry]} lie "
                f"outside {self._data.path}, which has {size} bytes. {_REMEDY}"
            )
