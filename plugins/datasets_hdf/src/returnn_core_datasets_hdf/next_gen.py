"""NextGenHDFDataset: HDF5 files with one array for each stream and sequence."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import attrs
import h5py
import numpy as np

from returnn_core import BadSequenceError, EpochContext, Seq, Stream, UserError
from returnn_core.kit import Array, FilePath, Indices, PackedStrings, error_context, suggest, try_each
from returnn_core_datasets_hdf.handles import H5_ERRORS, KnownFile, open_arrays
from returnn_core_datasets_hdf.joining import listed_paths
from returnn_core_datasets_hdf.storage import check_size, find_array
from returnn_core_datasets_hdf.strings import read_strings

_REWRITE = "Write the file again."


@attrs.frozen
class _Contents:
    file: KnownFile
    tags: list[str]
    streams: dict[str, Stream]


class NextGenHDFDataset:
    """A `Source`. Each stream is a data key, and `data` is a second name for the stream `input_stream_name`."""

    def __init__(
        self, input_stream_name: str, files: Iterable[FilePath] | FilePath, *, allow_external_files: bool = False
    ) -> None:
        self._input = input_stream_name
        self._allow_external = allow_external_files
        parts = [part for part in try_each(self._inspect, listed_paths(files), "files are bad") if part.tags]
        if not parts:
            raise UserError("The files hold no sequences. Check them.")
        self._stored = parts[0].streams
        for part in parts:
            _check_fit(part, parts[0])
        if input_stream_name not in self._stored:
            raise UserError(
                f"{parts[0].file.path} has no stream {input_stream_name!r} for input_stream_name. "
                f"{suggest(input_stream_name, self._stored)}"
            )
        if "data" in self._stored and input_stream_name != "data":
            raise UserError(
                f"In {parts[0].file.path}, both the stream 'data' and {input_stream_name!r} claim the key 'data'. "
                "Set input_stream_name='data', or rename that stream."
            )
        self.streams = {"data": self._stored[input_stream_name], **self._stored}
        self._files = [part.file for part in parts]
        self._ends = np.cumsum([len(part.tags) for part in parts])
        self._tags = PackedStrings.of(tag for part in parts for tag in part.tags)

    def __len__(self) -> int:
        return len(self._tags)

    def tags(self) -> Sequence[str]:
        return self._tags

    def sort_lengths(self) -> Array:
        lengths = np.zeros(len(self), np.int64)
        for index, (file, tag) in enumerate(self._located(np.arange(len(self)))):
            with _reading(file) as root:
                lengths[index] = len(self._array(root, self._input, tag))
        return lengths

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        seqs = []
        for file, tag in self._located(indices):
            with _reading(file, BadSequenceError) as root:
                data = {key: self._values(root, key, tag) for key in self._stored}
            seqs.append(Seq(tag, {"data": data[self._input].copy(), **data}))
        return seqs

    def close(self) -> None:
        for file in self._files:
            open_arrays.drop(file)

    def _located(self, indices: Indices) -> list[tuple[KnownFile, str]]:
        numbers = np.searchsorted(self._ends, indices, "right").tolist()
        return [(self._files[number], tag) for number, tag in zip(numbers, self._tags.take(indices), strict=True)]

    def _inspect(self, path: FilePath) -> _Contents:
        file = KnownFile.at(path)
        try:
            with _reading(file) as root:
                if "seq_names" not in root or "streams" not in root:
                    raise UserError("There is no 'seq_names' or no 'streams'. If it has 'seqTags', use HDFDataset.")
                tags = read_strings(self._find(root, "seq_names"))
                if not tags:
                    return _Contents(file, [], {})
                return _Contents(file, tags, {key: self._describe(root, key, tags[0]) for key in root["streams"]})
        finally:
            open_arrays.drop(file)

    def _describe(self, root: h5py.File, key: str, tag: str) -> Stream:
        parser = root[f"streams/{key}"].attrs.get("parser")
        if isinstance(parser, bytes):
            parser = parser.decode(errors="replace")
        if parser not in ("feature_sequence", "sparse"):
            raise UserError(f"The stream {key!r} has the parser {parser!r}. Use 'feature_sequence' or 'sparse'.")
        first = self._array(root, key, tag)
        if parser == "feature_sequence" and first.ndim == 2 and first.dtype.kind in "biuf":
            return Stream(first.dtype, first.shape[1:])
        if parser == "sparse" and first.ndim == 1 and first.dtype.kind in "iu":
            return Stream(first.dtype, sparse=True, dim=len(self._find(root, f"streams/{key}/feature_names")))
        raise UserError(
            f"The {parser!r} stream {key!r} holds {first.dtype} in the shape {first.shape}. "
            "Store features as numbers with two axes, and sparse data as integers with one."
        )

    def _values(self, root: h5py.File, key: str, tag: str) -> Array:
        array, stream = self._array(root, key, tag), self._stored[key]
        if array.shape[1:] != stream.shape or array.dtype.name != stream.dtype:
            raise UserError(
                f"{key!r} of {tag!r} is {array.dtype} in the shape {array.shape}, unlike the first sequence. {_REWRITE}"
            )
        check_size(array)
        try:
            return np.asarray(array[...], stream.dtype)
        except H5_ERRORS as error:
            raise UserError(f"Cannot read {key!r} of {tag!r} ({error}). {_REWRITE}") from None

    def _array(self, root: h5py.File, key: str, tag: str) -> h5py.Dataset:
        return self._find(root, f"streams/{key}/data/" + tag.replace("/", "\\"))

    def _find(self, root: h5py.File, name: str) -> h5py.Dataset:
        array = find_array(root, name, self._allow_external)
        if array is None:
            raise UserError(f"There is no array {name!r}. {_REWRITE}")
        return array


@contextmanager
def _reading(file: KnownFile, failure: type[UserError] = UserError) -> Iterator[h5py.File]:
    """The open file. A fault in the block is a `failure` that names it, unless the file has changed."""
    root = open_arrays.get(file).root
    try:
        with error_context(file.path):
            yield root
    except UserError as error:
        raise failure(str(error)) from None
    except H5_ERRORS as error:
        raise failure(f"{file.path}: The file is damaged ({error}). Copy or write it again.") from None
    finally:
        file.check_unchanged()


def _check_fit(part: _Contents, first: _Contents) -> None:
    for key, wanted in first.streams.items():
        if part.streams.get(key) != wanted:
            raise UserError(
                f"{part.file.path} has {part.streams.get(key, 'nothing')} for {key!r}, but {first.file.path} has "
                f"{wanted}. Use files that agree."
            )
