"""`min_seq_length` and `max_seq_length`, with an account of what they drop."""

from collections.abc import Collection, Mapping

import numpy as np

from returnn_core._batching.limits import per_key
from returnn_core._batching.rules import Batching
from returnn_core._data.epoch import Epoch
from returnn_core._data.source import Array, Indices, Seq
from returnn_core._errors import UserError
from returnn_core._logs import log


class LengthFilter:
    def __init__(self, batching: Batching, timed_keys: Collection[str]) -> None:
        self._least = per_key(batching.min_seq_length, timed_keys)
        self._most = per_key(batching.max_seq_length, timed_keys)
        self.keys = self._least.keys() | self._most.keys()
        self._seen = self._kept = 0

    def keeps(self, seq: Seq) -> bool:
        kept = not self.keys or (
            all(len(seq.data[key]) >= least for key, least in self._least.items())
            and all(len(seq.data[key]) <= most for key, most in self._most.items())
        )
        self._seen += 1
        self._kept += kept
        return kept

    def positions(self, lengths: Mapping[str, Array], size: int) -> Indices:
        kept = np.ones(size, bool)
        for key, least in self._least.items():
            kept &= lengths[key] >= least
        for key, most in self._most.items():
            kept &= lengths[key] <= most
        self._seen, self._kept = size, int(kept.sum())
        return np.flatnonzero(kept)

    def report(self, epoch: Epoch, whole_epoch: bool) -> None:
        if self._kept == self._seen:
            return
        named = (("min_seq_length", self._least), ("max_seq_length", self._most))
        limits = " and ".join(f"{name} {limit}" for name, limit in named if limit)
        if whole_epoch and not self._kept and epoch.done_chunks is None:
            raise UserError(f"All {self._seen} sequences of epoch {epoch.number} are dropped by {limits}. Loosen that.")
        log.info("%s: dropped %d of %d sequences by %s.", epoch.place, self._seen - self._kept, self._seen, limits)
