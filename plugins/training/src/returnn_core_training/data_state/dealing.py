"""Dealing out an epoch that is divided into shards for one number of ranks to another number of ranks."""

import heapq
import math
from collections.abc import Mapping
from contextlib import ExitStack, closing
from operator import itemgetter
from typing import Any

import attrs
import numpy as np

from returnn_core import Dataset, Seq
from returnn_core.kit import Epoch, IndexedEpoch, Numbered
from returnn_core_training.data_state.done import Done

# A rank with several shards reads so many positions of each in turn. Neighbours, which an ordering by length has put
# together, then still share a batch, and all shards advance evenly.
_BLOCK = 256


@attrs.frozen
class Deal:
    """Which positions of which shards belong to `rank`. It takes no sizes, so no rank opens a shard that it skips.

    The shards lie side by side, and each rank gets an equal stretch of them. Ranks that share a shard take turns.
    """

    shards: int
    rank: int
    ranks: int

    @property
    def own_shards(self) -> range:
        return range(self.rank * self.shards // self.ranks, ((self.rank + 1) * self.shards - 1) // self.ranks + 1)

    def owns(self, shard: int, positions: Any) -> Any:
        """For one position or an array of them."""
        common = math.gcd(self.shards, self.ranks)
        turns, width = self.ranks // common, self.shards // common
        return (shard * turns + positions % turns) // width == self.rank

    def joint_position(self, shard: int, position: int) -> int:
        """The place of a shard's position among those of all shards."""
        block, offset = divmod(position, _BLOCK)
        return (block * self.shards + shard) * _BLOCK + offset

    def split(self, joint: Any) -> tuple[Any, Any]:
        """The shard and the position in it, for one joint position or an array of them."""
        blocks, offset = divmod(joint, _BLOCK)
        block, shard = divmod(blocks, self.shards)
        return shard, block * _BLOCK + offset

    def count_before(self, shard: int, joint: int) -> int:
        """How many of a shard's positions come before a joint position."""
        block, rest = divmod(joint, self.shards * _BLOCK)
        return block * _BLOCK + min(max(rest - shard * _BLOCK, 0), _BLOCK)


class DealtEpoch(Epoch):
    """One rank's sequences that are not `done`, at their joint positions. It resumes by a jump if the shards do."""

    def __init__(
        self, dataset: Dataset, number: int, deal: Deal, shards: Mapping[int, Epoch], done: Mapping[int, Done]
    ) -> None:
        super().__init__(dataset, number)
        self._deal, self._shards = deal, shards
        self._done = {shard: done.get(shard, Done()) for shard in shards}
        self.done_chunks = {
            deal.joint_position(shard, position): chunks
            for shard in shards
            for position, chunks in self._done[shard].chunks.items()
        }

    def produce(self, start: int, threads: int | None) -> Numbered:
        with ExitStack() as stack:
            streams = [stack.enter_context(closing(self._of_shard(shard, start, threads))) for shard in self._shards]
            yield from heapq.merge(*streams, key=itemgetter(0))

    def _of_shard(self, shard: int, start: int, threads: int | None) -> Numbered:
        first = self._deal.count_before(shard, start)
        with closing(self._own_sequences(shard, first, threads)) as numbered:
            for position, seq in numbered:
                joint = self._deal.joint_position(shard, position)
                done = self._joint_frac(joint) or self._shards[shard].complete_frac(position, seq)
                yield joint, Seq(seq.tag, seq.data, done)

    def _own_sequences(self, shard: int, first: int, threads: int | None) -> Numbered:
        epoch, done = self._shards[shard], self._done[shard]
        if isinstance(epoch, IndexedEpoch):
            positions = done.missing(len(epoch))
            positions = positions[self._deal.owns(shard, positions)]
            with closing(epoch.take(positions).numbered(int(np.searchsorted(positions, first)), threads)) as numbered:
                yield from ((int(positions[row]), seq) for row, seq in numbered)
            return
        with closing(epoch.numbered(max(first, done.first_missing()), threads)) as numbered:
            for position, seq in numbered:
                if self._deal.owns(shard, position) and position not in done:
                    yield position, seq

    def _joint_frac(self, joint: int) -> float | None:
        done = total = 0
        for shard, epoch in self._shards.items():
            if epoch.size is None:
                return None
            done += min(self._deal.count_before(shard, joint + 1), epoch.size)
            total += epoch.size
        return done / total
