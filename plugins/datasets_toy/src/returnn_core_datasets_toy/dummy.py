"""The Dummy datasets: sequences of fixed lengths, filled from a counter."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core import Seq, Stream, UserError
from returnn_core.kit import Array, DatasetOptions, whole_number
from returnn_core_datasets_toy.generated import GeneratedDataset


class DummyDatasetMultipleDataKeys(GeneratedDataset):
    """A counter starts at the sequence's index and runs through all values of `data_keys`, in their order.

    `output_dim` gives each key as `(dim, ndim)`. One axis makes it sparse, with the values `counter % dim`. Two make it
    dense, with the values `(counter % input_max_value + input_shift) * input_scale`.
    """

    def __init__(
        self,
        options: DatasetOptions,
        output_dim: Mapping[str, Sequence[int]],
        num_seqs: float,
        seq_len: int | Mapping[str, int] | None = None,
        input_max_value: float = 10.0,
        input_shift: float | None = None,
        input_scale: float | None = None,
        data_keys: Sequence[str] | None = None,
        window: int = 1,
    ) -> None:
        keys = data_keys or ["data", "classes"]
        self._streams = {key: _stream(output_dim, key) for key in keys}
        super().__init__(options, self._streams, num_seqs, window)
        self._lengths = {key: _length(seq_len, key) for key in keys}
        self._period = _number(input_max_value, "input_max_value")
        if self._period <= 0:
            raise UserError(f"input_max_value is {input_max_value}. Use a number above 0.")
        self._shift = -self._period / 2
        if input_shift is not None:
            self._shift = _number(input_shift, "input_shift")
        self._scale = 1 / self._period
        if input_scale is not None:
            self._scale = _number(input_scale, "input_scale")

    def generate(self, index: int, random: np.random.RandomState) -> Seq:
        seq = Seq(f"seq-{index}", {})
        first = index
        for key, stream in self._streams.items():
            length = self._lengths[key]
            dim = stream.dim or 1
            values: Array
            if stream.sparse:
                values = np.arange(first, first + length) % dim
            else:
                counter = np.arange(first, first + length * dim).reshape(length, dim)
                values = (counter % self._period + self._shift) * self._scale
            seq.data[key] = values.astype(stream.dtype)
            first += values.size
        return seq


class DummyDataset(DummyDatasetMultipleDataKeys):
    """Dense `data` of `input_dim` and sparse `classes` of `output_dim`, both of the length `seq_len`."""

    def __init__(
        self,
        options: DatasetOptions,
        input_dim: int,
        output_dim: int,
        num_seqs: float,
        seq_len: int | Mapping[str, int] = 2,
        input_max_value: float = 10.0,
        input_shift: float | None = None,
        input_scale: float | None = None,
        window: int = 1,
    ) -> None:
        dims = {
            "data": (whole_number(input_dim, "input_dim", 1), 2),
            "classes": (whole_number(output_dim, "output_dim", 1), 1),
        }
        super().__init__(options, dims, num_seqs, seq_len, input_max_value, input_shift, input_scale, window=window)


class DummyDatasetMultipleSequenceLength(DummyDataset):
    """A DummyDataset whose `seq_len` is a dict with a length for each key."""

    def __init__(
        self,
        options: DatasetOptions,
        input_dim: int,
        output_dim: int,
        num_seqs: float,
        seq_len: Mapping[str, int] | None = None,
        input_max_value: float = 10.0,
        input_shift: float | None = None,
        input_scale: float | None = None,
        window: int = 1,
    ) -> None:
        lengths = seq_len or {"data": 10, "classes": 20}
        super().__init__(
            options, input_dim, output_dim, num_seqs, lengths, input_max_value, input_shift, input_scale, window
        )


def _stream(output_dim: Any, key: str) -> Stream:
    if not isinstance(output_dim, Mapping) or key not in output_dim:
        raise UserError(f"output_dim does not describe the key {key!r}. Write it as {{{key!r}: (dim, ndim), ...}}.")
    match output_dim[key]:
        case [dim, 1]:
            return Stream("int32", sparse=True, dim=whole_number(dim, f"The dim of {key!r}", 1))
        case [dim, 2]:
            return Stream("float32", (whole_number(dim, f"The dim of {key!r}", 1),))
    raise UserError(f"output_dim has {output_dim[key]!r} for {key!r}. Use (dim, 1) if it is sparse, else (dim, 2).")


def _length(seq_len: int | Mapping[str, int] | None, key: str) -> int:
    if seq_len is None:
        return 20
    if isinstance(seq_len, Mapping):
        return whole_number(seq_len.get(key), f"seq_len[{key!r}]", 0)
    return whole_number(seq_len, "seq_len", 0)


def _number(value: object, option: str) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise UserError(f"{option} is {value!r:.60}. Use a number.")
    return float(value)
