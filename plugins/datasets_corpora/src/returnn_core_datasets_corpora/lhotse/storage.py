"""The files in which Lhotse stores features."""

import importlib
import os
from collections.abc import Callable
from itertools import accumulate, pairwise
from types import ModuleType

import numpy as np

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import Array, FileStamp, read_bytes
from returnn_core_datasets_corpora.arrays import parse_npy
from returnn_core_datasets_corpora.kaldi.arks import Arks
from returnn_core_datasets_corpora.kaldi.tables import Table
from returnn_core_datasets_corpora.lhotse.schema import Features

_HDF_TYPES = ("numpy_hdf5", "lilcom_hdf5", "chunked_lilcom_hdf5")
STORAGE_TYPES = ("numpy_files", "lilcom_files", "lilcom_chunky", *_HDF_TYPES, "kaldiio", "shar")

_CHUNK_FRAMES = 500
_HDF_CHUNK_FRAMES = "__LHOTSE_INTERNAL_CHUNK_SIZE__"


class Storage:
    """The feature files of one dataset. Those of Shar are members of its tars, which `parse_features` reads."""

    def __init__(self, watch: Callable[[str], FileStamp]) -> None:
        self._watch = watch
        self._stamps: dict[str, FileStamp] = {}
        self._arks = Arks(watch)
        self._tables: dict[str, Table] = {}

    def expect(self, features: Features) -> None:
        """Call it on opening. A place in a file of many matrices holds only while that file stays as it is."""
        path = features.storage_path
        if features.storage_type == "kaldiio":
            self._expect_ark(path)
        elif features.storage_type in ("lilcom_chunky", *_HDF_TYPES) and path not in self._stamps:
            self._stamps[path] = self._watch(path)

    def frames(self, features: Features, first: int, stop: int) -> Array:
        kind, path = features.storage_type, features.storage_path
        if kind == "kaldiio":
            return self._read_ark(features)[first:stop]
        if kind in ("numpy_files", "lilcom_files"):
            try:
                content = read_bytes(os.path.join(path, features.storage_key))
            except UserError as error:
                raise BadSequenceError(str(error)) from None
            return parse_features(content, is_numpy=kind == "numpy_files")[first:stop]
        try:
            if kind == "lilcom_chunky":
                return _read_chunky(features, first, stop)
            return _read_hdf(features, first, stop)
        except (OSError, KeyError, ValueError) as error:
            raise BadSequenceError(f"cannot read its features from {path}: {error}. Compute them again.") from None
        finally:
            self._stamps[path].check()

    def _expect_ark(self, path: str) -> None:
        """`path` is a place in an ark, or a table of such places."""
        if not path.endswith(".scp"):
            self._arks.expect([path])
        elif path not in self._tables:
            table = self._tables[path] = Table(path)
            table.require_files()
            self._arks.expect(table.values.values())

    def _read_ark(self, features: Features) -> Array:
        table = self._tables.get(features.storage_path)
        if table is None:
            return self._arks.array(features.storage_path)
        if features.storage_key not in table.values:
            raise BadSequenceError(f"{table.path} has no line for {features.storage_key!r}. Compute them again.")
        return self._arks.array(table.values[features.storage_key])


def parse_features(content: bytes, is_numpy: bool) -> Array:
    """A whole matrix, as NumPy or lilcom writes it."""
    if is_numpy:
        return np.atleast_1d(parse_npy(content))
    return _decompress(content)


def _read_chunky(features: Features, first: int, stop: int) -> Array:
    """The key has the offset of the first chunk in the file, and then the size of each."""
    bounds = list(accumulate(map(int, features.storage_key.split(","))))
    places = list(pairwise(bounds))[_chunks_with(first, stop, _CHUNK_FRAMES)]
    chunks = []
    with open(features.storage_path, "rb") as file:
        for start, end in places:
            if not 0 <= start < end <= os.fstat(file.fileno()).st_size:
                raise ValueError(f"it has no bytes from {start:,} to {end:,}")
            file.seek(start)
            chunks.append(file.read(end - start))
    return _join_chunks(chunks, first, stop, _CHUNK_FRAMES)


def _read_hdf(features: Features, first: int, stop: int) -> Array:
    with _library("h5py").File(features.storage_path, locking=False) as file:
        stored = file[features.storage_key]
        if features.storage_type == "numpy_hdf5":
            return np.asarray(stored[first:stop], np.float32)
        if features.storage_type == "lilcom_hdf5":
            return _decompress(stored[()].tobytes())[first:stop]
        chunk_frames = max(1, int(file[_HDF_CHUNK_FRAMES][()]))
        chunks = [chunk.tobytes() for chunk in stored[_chunks_with(first, stop, chunk_frames)]]
    return _join_chunks(chunks, first, stop, chunk_frames)


def _chunks_with(first: int, stop: int, chunk_frames: int) -> slice:
    return slice(first // chunk_frames, -(-stop // chunk_frames))


def _join_chunks(chunks: list[bytes], first: int, stop: int, chunk_frames: int) -> Array:
    frames = np.concatenate(list(map(_decompress, chunks)))
    return frames[first % chunk_frames :][: stop - first]


def _decompress(content: bytes) -> Array:
    try:
        return np.atleast_1d(_library("lilcom").decompress(content))
    except (ValueError, MemoryError) as error:
        raise BadSequenceError(f"cannot decompress its features: {error}. Compute them again.") from None


def _library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise UserError(f"these features are stored with {name}. Install it: pip install {name}") from None
