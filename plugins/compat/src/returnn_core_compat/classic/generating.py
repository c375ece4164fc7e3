"""`GeneratingDataset`: classes that compute each sequence in `generate_seq`."""

import math
import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from returnn_core import Seq, Stream, UserError, open_dataset
from returnn_core_compat.classic.dims import convert_data_dims
from returnn_core_compat.classic.seq import DatasetSeq
from returnn_core_compat.classic.view import DatasetView


class GeneratingDataset(DatasetView):
    """Subclasses define `generate_seq(index)`. Before each call, `random` is seeded from the epoch and the index."""

    def __init__(self, input_dim: int | None, output_dim: Any, num_seqs: float = math.inf, **kwargs: Any) -> None:
        dims = convert_data_dims(output_dim)
        if input_dim:
            dims.setdefault("data", (input_dim, 2))
        self._declared_dims = dims
        super().__init__(num_seqs=num_seqs, **kwargs)
        self.num_inputs = input_dim
        self.num_outputs = dims

    @cached_property
    def random(self) -> np.random.RandomState:
        return np.random.RandomState(1)

    def generate_seq(self, seq_idx: int) -> DatasetSeq:
        raise UserError(f"{type(self).__name__} has no generate_seq(seq_idx). Add that method.")

    @property
    def num_seqs(self) -> int:
        """Before the first epoch, the size of the corpus."""
        if self.epoch is None and self.have_corpus_seq_idx():
            return self.get_total_num_seqs()
        return super().num_seqs

    def _has_own_sequences(self) -> bool:
        return True

    def _spec(self) -> dict[str, Any]:
        if not self._has_own_sequences():
            return super()._spec()
        from returnn_core_compat.classic.generated_by_user import GeneratedByUser

        return self._shared_options() | self._common_options | {"class": GeneratedByUser, "owner": self._weak_self}

    def _shared_options(self) -> dict[str, Any]:
        """The options that do not bear on a single sequence."""
        return {key: value for key, value in self._own.items() if key != "class"}

    @cached_property
    def _weak_self(self) -> "weakref.ref[GeneratingDataset]":
        return weakref.ref(self)  # The open dataset closes once we are collected, and so must not hold us.

    def _declared_streams(self) -> Mapping[str, Stream]:
        streams = {}
        for key, (dim, rank) in self._declared_dims.items():
            if rank == 1:
                streams[key] = Stream("int32", sparse=True, dim=dim)
            else:
                streams[key] = Stream("float32", (*[None] * (rank - 2), dim))
        return streams

    def _generate(self, index: int, random: np.random.RandomState) -> Seq:
        self.random.set_state(random.get_state())
        seq = self.generate_seq(index)
        if not isinstance(seq, DatasetSeq):
            raise UserError(f"{self}: generate_seq gave a {type(seq).__name__}. Return a DatasetSeq.")
        return Seq(f"seq-{index}", seq.features)

    def _describes_itself(self) -> bool:
        return not self._has_own_sequences() and super()._describes_itself()

    def _reading_threads(self) -> int | None:
        return 0 if self._has_own_sequences() else None  # Users' code was written for one thread.


class StockGeneratingDataset(GeneratingDataset):
    """A class of the toy plugin. A subclass may override `generate_seq`, and call the stock one through `super()`."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        DatasetView.__init__(self, *args, **kwargs)

    def generate_seq(self, seq_idx: int) -> DatasetSeq:
        return DatasetSeq(seq_idx, self._stock.generate(seq_idx, self.random).data)

    @cached_property
    def _stock(self) -> Any:
        return open_dataset({key: value for key, value in self._own.items() if key != "window"})

    def _has_own_sequences(self) -> bool:
        return type(self).generate_seq is not StockGeneratingDataset.generate_seq

    def _shared_options(self) -> dict[str, Any]:
        return {key: value for key, value in self._own.items() if key in ("num_seqs", "window")}

    def _declared_streams(self) -> Mapping[str, Stream]:
        streams: Mapping[str, Stream] = self._stock.streams
        return streams
