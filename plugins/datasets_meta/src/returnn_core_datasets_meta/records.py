"""The base class of datasets whose format can only be read from start to end."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from returnn_core import Dataset, Seq
from returnn_core.kit import ORDER_OPTIONS, DatasetOptions, Epoch, Numbered, StreamEpoch, stage, staged


class RecordDataset(Dataset):
    """A subclass sets `streams`, and defines `records` and `decode`.

    Records are dealt out in turn to partitions and shards. Only those that are wanted are decoded, in threads.
    """

    def __init__(self, options: DatasetOptions) -> None:
        super().__init__(options)
        options.claim("partition_epoch", "_num_shards")
        others = [name for name in ORDER_OPTIONS if name != "partition_epoch"]
        options.refuse(*others, remedy="It reads all records in their stored order. Remove the option.")

    @abstractmethod
    def records(self) -> Iterable[Any]:
        """All records from the start, undecoded and always in the same order."""

    @abstractmethod
    def decode(self, record: Any, rng: np.random.RandomState) -> Seq:
        """The sequence in a record. Runs in several threads at once, and raises BadSequenceError if it is damaged."""

    def plan(self, number: int) -> Epoch:
        return StreamEpoch(self, number, partial(self._own_records, number)).map(self._decoded)

    def can_reshard_after(self, number: int) -> bool:
        return True

    def _own_records(self, number: int, start: int, threads: int | None) -> Numbered:
        partitions, shards = self.options.partition_epoch, self.options.num_shards
        own_turn = (number - 1) % partitions + partitions * self.options.shard_index
        for index, record in enumerate(staged("read", self.records())):
            position, turn = divmod(index, partitions * shards)
            if turn == own_turn and position >= start:
                yield position, Seq(str(index), {"record": record})

    def _decoded(self, undecoded: Seq, rng: np.random.RandomState) -> Seq:
        with stage("read"):
            return self.decode(undecoded.data["record"], rng)
