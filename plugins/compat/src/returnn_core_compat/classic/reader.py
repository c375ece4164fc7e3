"""Reading one of our epochs by the classic protocol's positions."""

from collections.abc import Generator

import numpy as np

from returnn_core import Seq
from returnn_core.kit import Epoch, IndexedEpoch, error_context
from returnn_core_compat.classic.seq import DatasetSeq


class Reader:
    """Serves an epoch by position. It reads ahead while positions follow each other, and jumps where it can."""

    def __init__(self, epoch: Epoch, threads: int | None) -> None:
        self.epoch = epoch
        self._threads = threads
        # Classic positions have no gaps, so they drift away from ours as soon as a bad sequence is skipped.
        self.exact = not epoch.dataset.skip_bad_seqs
        self.indexed = epoch if isinstance(epoch, IndexedEpoch) and self.exact else None
        self._seqs: Generator[tuple[int, Seq], None, None] | None = None
        self._next = 0

    def get(self, position: int) -> DatasetSeq | None:
        if self.indexed is not None and position != self._next:
            self.close()
            self._next = position + 1
            with error_context(self.epoch.place):
                return self._classic(position, position, self.indexed.read(np.array([position]))[0])
        if self._seqs is None:
            self._seqs = self.epoch.numbered(self._next, self._threads)
        for own_position, seq in self._seqs:
            self._next += 1
            if self._next > position:
                return self._classic(position, own_position, seq)
        return None

    def _classic(self, position: int, own_position: int, seq: Seq) -> DatasetSeq:
        done = self.epoch.complete_frac(own_position, seq)
        return DatasetSeq(position, seq.data, seq_tag=seq.tag, complete_frac=done)

    def close(self) -> None:
        if self._seqs is not None:
            self._seqs.close()
            self._seqs = None
