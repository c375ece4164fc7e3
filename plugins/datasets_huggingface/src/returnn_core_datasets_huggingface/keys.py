"""The entries of `data_format`: each makes a data key's arrays from the values of a column."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from returnn_core import BadSequenceError, Stream, Tensor, UserError, Vocabulary
from returnn_core.kit import Array, check_options, log, stage
from returnn_core_datasets_audio import Clip, resample
from returnn_core_datasets_huggingface.features import Audio, Content, Recording, is_list, plain, recording_of
from returnn_core_datasets_huggingface.table import Column


class Key:
    def __init__(self, name: str, description: Any, column: Column) -> None:
        tensor, vocabulary = _parse(name, description)
        content = column.content
        self.column = column
        self._shape = tuple(dim.dimension for dim in tensor.dims)
        self._warned_of_rate = False
        self.encoder = vocabulary if content.dtype == "string" else None
        if self.encoder is None:
            _check_fit(tensor, content)
        else:
            _check_encodable(tensor, content, self.encoder)
        labels = None
        dim = tensor.dim or content.dim
        if content.labels is not None:
            labels = list(content.labels)
        if vocabulary is not None:
            labels = vocabulary.labels
            dim = vocabulary.num_labels
        self.stream = Stream(
            tensor.dtype,
            self._shape[1:],
            sparse=tensor.sparse or self.encoder is not None,
            dim=dim,
            labels=labels,
            has_time=bool(self._shape),
        )

    @property
    def is_stored_list(self) -> bool:
        """Whether the lengths of its arrays are known from the column's offsets."""
        return self.column.content.axes > 0 and self.column.content.audio is None

    def array(self, value: pa.Scalar, random_state: np.random.RandomState | None) -> Array:
        """An array of its own, which does not point into the file."""
        content = self.column.content
        if not value.is_valid:
            raise BadSequenceError("the value is null. Fill it in, or filter such rows out.")
        if self.encoder is not None:
            return np.array(self.encoder.encode(value.as_py(), random_state), self.stream.dtype)
        if content.audio is not None:
            return self._audio(recording_of(value), content.audio)
        dtype = str if content.dtype == "string" else content.dtype
        array = self._stack(value.values, dtype) if content.axes else np.array(value.as_py(), dtype)
        if self.stream.sparse and self.stream.dim and array.size and array.max() >= self.stream.dim:
            raise BadSequenceError(f"it has the class {array.max()}, but dim is {self.stream.dim}. Raise dim.")
        return array

    def _stack(self, items: pa.Array, dtype: Any) -> Array:
        """Nested lists as one array."""
        shape = [len(items)]
        items = plain(items)
        while is_list(items.type) and not items.null_count:
            sizes = _sizes(items) or {self._shape[len(shape)] or 0}  # An empty list has the declared inner sizes.
            if len(sizes) > 1:
                raise BadSequenceError(f"its inner lists have the lengths {sorted(sizes)[:5]}. Pad them to one length.")
            shape.append(sizes.pop())
            items = plain(items.flatten())
        if items.null_count:
            raise BadSequenceError("the list holds a null. Fill it in, or filter such rows out.")
        if any(declared not in (None, size) for declared, size in zip(self._shape, shape, strict=True)):
            raise BadSequenceError(f"its shape is {tuple(shape)}, not {self._shape}. Correct data_format.")
        return np.array(items.to_numpy(zero_copy_only=False), dtype).reshape(shape)

    def _audio(self, file: Recording, audio: Audio) -> Array:
        if file is None:
            raise BadSequenceError("the audio has neither bytes nor a path. Fill them in, or filter such rows out.")
        if not audio.decode:
            return _file_content(file)
        with stage("decode"):
            channels, rate = Clip(file).load("float32")
            samples: Array = channels[:, 0] if channels.shape[1] == 1 else channels.mean(axis=1)
            if audio.sampling_rate and audio.sampling_rate != rate:
                return _resample(samples, rate, audio.sampling_rate)
        if audio.sampling_rate is None and audio.ignored_rate not in (None, rate) and not self._warned_of_rate:
            self._warned_of_rate = True
            log.warning(
                "The column %r has audio at %d Hz, which is not resampled: its feature says sample_rate=%s, "
                "but the field for that is called sampling_rate.",
                self.column.name,
                rate,
                audio.ignored_rate,
            )
        return samples


def _file_content(file: bytes | str) -> Array:
    if isinstance(file, bytes):
        return np.frombuffer(bytearray(file), np.uint8)
    try:
        return np.fromfile(file, np.uint8)
    except OSError as error:
        raise BadSequenceError(f"cannot read {file}: {error.strerror}. Restore the file.") from None


def _resample(samples: Array, rate: int, new_rate: int) -> Array:
    """The library resamples with librosa, which rounds the length up."""
    resampled = resample(samples, rate, new_rate)
    length = math.ceil(len(samples) * (new_rate / rate))
    return np.pad(resampled[:length], (0, max(0, length - len(resampled))))


def _sizes(lists: pa.Array) -> set[int]:
    if pa.types.is_fixed_size_list(lists.type):
        return {lists.type.list_size}
    return set(np.diff(lists.offsets.to_numpy()).tolist())


def _parse(name: str, description: Any) -> tuple[Tensor, Vocabulary | None]:
    if isinstance(description, Tensor):
        tensor, vocabulary = description, description.vocab
    elif isinstance(description, Mapping):
        options = {"name": name, "batch_dim_axis": None, **description}
        check_options(Tensor, options, "A description")
        if isinstance(options.get("vocab"), Mapping):
            options["vocab"] = Vocabulary.create_vocab(**options["vocab"])
        tensor = Tensor(**options)
        vocabulary = tensor.vocab if options.get("vocab") is None else options["vocab"]
    else:
        raise UserError(f"it is {description!r:.80}. Use a dict such as {{'dtype': 'float32', 'shape': [None]}}.")
    if any(dim.is_batch_dim() for dim in tensor.dims):
        raise UserError("it has a batch axis. Describe a single sequence.")
    return tensor, vocabulary


def _check_fit(tensor: Tensor, content: Content) -> None:
    declared = Content(tensor.dtype, len(tensor.dims), tensor.dim)
    dims_differ = None not in (declared.dim, content.dim) and declared.dim != content.dim
    if (declared.dtype, declared.axes) != (content.dtype, content.axes) or dims_differ:
        raise UserError(
            f"it says {declared}, but the column has {content}. "
            "Correct it, or use cast_columns. To encode text, give a vocab."
        )
    if content.labels is not None and not tensor.sparse:
        raise UserError("the column has class labels. Set 'sparse': True.")
    if tensor.sparse and "int" not in content.dtype:
        raise UserError(f"it is sparse, but the column has {content}. Remove 'sparse', or use cast_columns.")


def _check_encodable(tensor: Tensor, content: Content, vocabulary: Vocabulary) -> None:
    if content.axes:
        raise UserError("the column has lists of texts, which a vocab cannot encode. Join them with map_func.")
    if len(tensor.dims) != 1:
        raise UserError(f"it has {len(tensor.dims)} axes, but encoded text has one. Use the shape [None].")
    if "int" not in tensor.dtype or np.iinfo(tensor.dtype).max < vocabulary.num_labels - 1:
        raise UserError(f"{tensor.dtype} cannot hold {vocabulary.num_labels} labels. Use int32.")
