"""Sequences as the tensor dicts that postprocessing callbacks take and return."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from returnn_core import Dim, Seq, Stream, Tensor, TensorDict, UserError, Vocabulary
from returnn_core.kit import Array, error_context, suggest
from returnn_core_datasets_meta.members import checked_dict

SCALARS = ("seq_tag", "seq_idx", "complete_frac")


def output_streams(inputs: Mapping[str, Stream], map_outputs: Any) -> dict[str, Stream]:
    if map_outputs is None:
        return {key: _with_labels(stream) for key, stream in inputs.items()}
    declared = TensorDict()
    with error_context("map_outputs"):
        if not isinstance(map_outputs, TensorDict):
            checked_dict(map_outputs, "This option", "{key: {'shape': (None, ...), 'dtype': ...}}")
        declared.update(map_outputs, auto_convert=True)
    return {key: _with_labels(_stream(tensor)) for key, tensor in declared.data.items() if key not in SCALARS}


def _stream(tensor: Tensor) -> Stream:
    shape = tensor.shape  # The first axis is time, even if its size is fixed.
    if tensor.sparse_dim is None:
        return Stream(tensor.dtype, shape[1:], has_time=bool(shape))
    labels = tensor.vocab.labels if tensor.vocab is not None else None
    return Stream(tensor.dtype, shape[1:], True, tensor.sparse_dim.dimension, labels, has_time=bool(shape))


def _with_labels(stream: Stream) -> Stream:
    if stream.sparse and stream.dim and not stream.labels:
        return attrs.evolve(stream, labels=[str(index) for index in range(stream.dim)])
    return stream


def _template(key: str, stream: Stream) -> Tensor:
    dims = [Dim(None, name=f"{key}_frame")] * stream.has_time
    dims += [Dim(size, name=f"{key}_dim{axis}") for axis, size in enumerate(stream.shape, 1)]
    classes = Dim(stream.dim, name=f"{key}_sparse") if stream.sparse else None
    if classes and stream.labels and len(set(stream.labels)) == len(stream.labels) == stream.dim:
        classes.vocab = Vocabulary.create_vocab_from_labels(list(stream.labels))
    return Tensor(key, dims, stream.dtype, sparse_dim=classes)


class Converter:
    def __init__(self, inputs: Mapping[str, Stream], outputs: Mapping[str, Stream]) -> None:
        self._templates = {key: _template(key, stream) for key, stream in inputs.items()}
        self._outputs = {key: attrs.evolve(stream, labels=None) for key, stream in outputs.items()}

    def to_tensors(self, seq: Seq, position: int) -> TensorDict:
        tensors = TensorDict()
        for key, template in self._templates.items():
            tensor = tensors.data[key] = template.copy()
            tensor.raw_tensor = np.array(seq.data[key])  # A callback may write to it; the source's copy has to stay.
        tensors.data["seq_tag"] = Tensor("seq_tag", (), "string", raw_tensor=np.array(seq.tag))
        tensors.data["seq_idx"] = Tensor("seq_idx", (), "int32", raw_tensor=np.array(position, np.int32))
        if seq.complete_frac is not None:
            done = np.array(seq.complete_frac, np.float32)
            tensors.data["complete_frac"] = Tensor("complete_frac", (), "float32", raw_tensor=done)
        return tensors

    def to_seq(self, tensors: Any, tag: str, complete_frac: float | None) -> Seq:
        """`tag` and `complete_frac` hold where the tensors have none."""
        if not isinstance(tensors, TensorDict):
            raise UserError(f"The callback gave {tensors!r:.80}. It has to give a TensorDict, such as the one it got.")
        if (given := _scalar(tensors, "seq_tag")) is not None:
            tag = given.decode() if isinstance(given, bytes) else str(given)
        if (given := _scalar(tensors, "complete_frac")) is not None:
            complete_frac = float(given)
        return Seq(tag, {key: self._checked_array(tensors, key, tag) for key in self._outputs}, complete_frac)

    def _checked_array(self, tensors: TensorDict, key: str, tag: str) -> Array:
        stream, remedy = self._outputs[key], "Correct the callback, or describe what it gives in map_outputs."
        if key not in tensors or tensors[key].raw_tensor is None:
            raise UserError(f"The callback gave no {key!r} for {tag!r}. {remedy} {suggest(key, tensors.data)}")
        array = np.array(tensors[key].raw_tensor)  # A callback may fill the same buffer again for the next one.
        dtype = "string" if array.dtype.kind in "OSU" else array.dtype.name
        shape = (None,) * stream.has_time + stream.shape
        fits = array.ndim == len(shape) and all(
            want in (None, got) for want, got in zip(shape, array.shape, strict=True)
        )
        if dtype != stream.dtype or not fits:
            raise UserError(
                f"The callback gave {key!r} of {tag!r} as {dtype} with the shape {array.shape}, "
                f"not as {stream.dtype} with the shape {shape}. {remedy}"
            )
        return array


def _scalar(tensors: TensorDict, key: str) -> Any:
    if key not in tensors:
        return None
    return np.asarray(tensors[key].raw_tensor).item()
