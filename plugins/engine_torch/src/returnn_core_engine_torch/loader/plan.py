"""The batches of one epoch for all ranks. Each rank works them out alike, so none has to ask another."""

from collections.abc import Collection, Generator, Mapping
from contextlib import closing
from functools import cached_property
from typing import Any

import attrs

from returnn_core import Seq, UserError
from returnn_core.kit import Array, Batch, Batching, Cursor, Epoch, IndexedEpoch, Indices, iter_batches
from returnn_core_engine_torch.loader.estimating import estimate_lengths
from returnn_core_engine_torch.loader.tensor_batch import FILLER_TAG
from returnn_core_training.data_state import fingerprint


class Plan:
    """In each round, every rank gets one batch. The cursor after a round is a place from which any ranks can go on."""

    def __init__(self, epoch: Epoch, batching: Batching, keys: Collection[str] | None, threads: int | None) -> None:
        self._epoch, self._batching, self._keys, self._threads = epoch, batching, keys, threads
        self.number = epoch.number

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        return fingerprint(self._epoch)

    def batches(self, rank: int, size: int, start: Cursor) -> Generator[Batch, None, None]:
        """This rank's batch of each round from `start` on. Its `end` is the cursor after that round."""
        batches = iter_batches(
            self._epoch_for(size),
            self._batching,
            keys=self._keys,
            start=start,
            threads=self._threads,
            share=(rank, size),
            in_step=True,
        )
        with closing(batches):
            for batch in batches:
                if batch.tags:
                    yield batch
                elif size > 1:
                    yield attrs.evolve(self._first_sequence(), tags=[FILLER_TAG], end=batch.end)

    def count_rounds(self, size: int) -> int:
        """Raises TypeError if only reading the epoch would tell."""
        epoch = self._epoch_for(size)
        if not isinstance(epoch, IndexedEpoch):
            raise TypeError(f"{epoch.place} is a stream, so its number of batches is not known ahead.")
        unread = _Unread(epoch, epoch.lengths())
        return sum(1 for _ in iter_batches(unread, self._batching, threads=0, share=(0, size), in_step=True))

    def _epoch_for(self, size: int) -> Epoch:
        # A single rank reads every sequence anyway, and so can go by the exact lengths.
        if size == 1:
            return self._epoch
        return self._estimated_epoch

    @cached_property
    def _estimated_epoch(self) -> Epoch:
        if not isinstance(self._epoch, IndexedEpoch):
            return self._epoch
        lengths = estimate_lengths(self._epoch, self._batching)
        if lengths is None:
            return self._epoch
        return _WithLengths(self._epoch, lengths)

    def _first_sequence(self) -> Batch:
        """What fills a round. It is real data, as zeros or empty rows could make a loss infinite."""
        singly = attrs.evolve(self._batching, batch_size=None, max_seqs=1)
        with closing(iter_batches(self._epoch, singly, keys=self._keys, threads=0)) as batches:
            for batch in batches:
                return batch
        raise UserError(f"{self._epoch.place} has no readable sequence in epoch {self.number}. Repair its files.")


class _WithLengths(IndexedEpoch):
    """An epoch whose batches are planned from the given lengths."""

    def __init__(self, inner: IndexedEpoch, lengths: Mapping[str, Array]) -> None:
        super().__init__(inner.dataset, inner.number, len(inner))
        self._inner, self._lengths = inner, lengths
        self.min_threads = inner.min_threads

    def lengths(self) -> Mapping[str, Array]:
        return self._lengths

    def read(self, positions: Indices) -> list[Seq]:
        return self._inner.read(positions)

    def read_padded(self, positions: Indices, keys: Collection[str]) -> Batch:
        return self._inner.read_padded(positions, keys)


class _Unread(_WithLengths):
    """For counting: planned batches come out empty, and batches that cannot be planned do not come at all."""

    def read(self, positions: Indices) -> list[Seq]:
        raise TypeError(f"{self.place}: the number of batches is not known before the sequences are read.")

    def read_padded(self, positions: Indices, keys: Collection[str]) -> Batch:
        return Batch([], {}, {})
