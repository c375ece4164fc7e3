"""A rank's training data, which resumes on any number of ranks with each sequence of the pass once."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from returnn_core import Dataset, UserError
from returnn_core.kit import Batch, Cursor, Epoch, Ranks, log
from returnn_core_training.data_state.dealing import Deal, DealtEpoch
from returnn_core_training.data_state.differences import differences
from returnn_core_training.data_state.done import Done
from returnn_core_training.data_state.fingerprints import fingerprint

_VERSION = 1


class ShardedData:
    """Hands out a rank's epochs, and keeps track of what it has done in them.

    `dataset` is the training set of this rank, and `open_as(ranks)` opens it as another rank would. After a change of
    the number of ranks, the data stays divided into the old ranks' shards, whose sequences are dealt out to the new
    ranks. That lasts until the dataset allows a new division: mostly to the epoch's end, else to the end of the pass.
    """

    def __init__(self, dataset: Dataset, ranks: Ranks, open_as: Callable[[Ranks], Dataset]) -> None:
        self._dataset, self._ranks, self._open_as = dataset, ranks, open_as
        self.cursor = Cursor()  # Where the batches of the present epoch go on.
        self.changes: list[str] = []  # How the data of the first epoch after `restore` differs from the saved.
        self._number = 0
        self._division: Ranks | None = None  # The old ranks, as long as their shards are in use.
        self._has_warned = False
        self._earlier: dict[int, Done] = {}  # By shard, what was done when the number of ranks last changed.
        self._done: defaultdict[int, Done] = defaultdict(Done)  # That, and what this rank has done since.
        self._shard_epochs: dict[int, Epoch] = {}
        self._fingerprints: dict[int, Any] = {}
        self._saved_fingerprints: dict[int, Any] = {}
        self._old_shards: dict[int, Dataset] = {}
        self._resources = ExitStack()

    def epoch(self, number: int) -> Epoch:
        """This rank's part of an epoch. Batch it from `cursor` on."""
        previous = self._number
        self._shard_epochs = {}
        if number != previous:
            self._begin(number)
        if self._division is None:
            epoch = self._shard_epochs[self._ranks.rank] = self._dataset.epoch(number)
        else:
            deal = self._deal(self._division)
            for shard in deal.own_shards:
                self._shard_epochs[shard] = self._old_shard(self._division, shard).epoch(number)
            epoch = DealtEpoch(self._dataset, number, deal, self._shard_epochs, self._earlier)
        self._compare(previous)
        return epoch

    def mark(self, batch: Batch) -> None:
        """Take note that a batch of the present epoch is done."""
        self.cursor = batch.end
        if self._division is None and not batch.chunks:  # The usual case needs no array of shards.
            self._done[self._ranks.rank].add(batch.positions)
            return
        shards, positions = np.full(len(batch.positions), self._ranks.rank), batch.positions
        if self._division is not None:
            shards, positions = self._deal(self._division).split(positions)
        if batch.chunks:
            for shard, position, (chunk, count) in zip(shards.tolist(), positions.tolist(), batch.chunks, strict=True):
                self._done[shard].add_chunk(position, chunk, count)
            return
        for shard in self._shard_epochs:
            self._done[shard].add(positions[shards == shard])

    @property
    def seqs_done(self) -> int:
        """How many sequences of the present epoch this rank knows to be done."""
        return sum(map(len, self._done.values()))

    def state(self) -> dict[str, Any]:
        """This rank's state, as plain JSON."""
        division = self._division
        return {
            **_basic_state(self._ranks, self._number, self.cursor, self._is_divided),
            "division": division and [division.size, division.seed_by_rank],
            "earlier": _to_dicts(self._earlier),
            "done": _to_dicts(self._done),
            "fingerprints": {str(shard): self._fingerprint(shard) for shard in self._shard_epochs},
        }

    def restore(self, states: Sequence[Mapping[str, Any]]) -> bool:
        """Go on from the states of all saved ranks. False if sequences may be repeated or missed.

        That is so if the ranks have changed, and the old or the new ones each read all the data.
        """
        first = states[0]
        if first["version"] != _VERSION:
            raise UserError(f"The state of the data has the version {first['version']}. Update returnn-core.")
        if len(states) != first["ranks"]:
            raise UserError(f"{first['ranks']} ranks have saved, but there are {len(states)} states. Give all.")
        self.close()
        self._number = first["epoch"]
        self._saved_fingerprints = {int(key): value for state in states for key, value in state["fingerprints"].items()}
        saved = Ranks(0, first["ranks"], first["seed_by_rank"])
        self._division = first["division"] and Ranks(0, *first["division"])
        if saved.size == self._ranks.size and (saved.size == 1 or saved.seed_by_rank == self._ranks.seed_by_rank):
            own = states[self._ranks.rank]
            self.cursor, self._earlier = Cursor(*own["cursor"]), _joined([own["earlier"]])
            self._done = _joined([own["done"]])
            return True
        if first["is_divided"] and self._is_divided:
            self._division = self._division or saved
            self.cursor, self._earlier = Cursor(), _joined([state["done"] for state in states])
            self._done = _joined([state["done"] for state in states])
            return True
        self.cursor, self._division, self._earlier, self._done = Cursor(), None, {}, defaultdict(Done)
        self._saved_fingerprints = {}
        if not first["is_divided"] and not self._is_divided:
            self.cursor = Cursor(*states[self._ranks.rank if self._ranks.rank < len(states) else 0]["cursor"])
        elif self._ranks.rank == 0 and 1 in (saved.size, self._ranks.size) and not first["division"]:
            self.cursor = Cursor(*first["cursor"])  # A single process has the order of rank 0.
        return False

    def close(self) -> None:
        """Close the datasets of the old ranks' shards. `dataset` stays open."""
        self._old_shards, self._shard_epochs, self._fingerprints = {}, {}, {}
        self._resources.close()

    @property
    def _is_divided(self) -> bool:
        return self._ranks.size == 1 or not self._ranks.seed_by_rank or self._dataset.divides_by_rank

    def _begin(self, number: int) -> None:
        if self._division is not None:
            is_ours = (self._division.size, self._division.seed_by_rank) == (self._ranks.size, self._ranks.seed_by_rank)
            ended = range(self._number, number)
            if is_ours or not ended or any(map(self._dataset.can_reshard_after, ended)):
                self._division = None
                self.close()
            elif not self._has_warned and any(map(self._ends_pass, ended)):
                self._has_warned = True
                log.warning(
                    "In epoch %d the data is still divided as for an earlier number of ranks (%d), as a new division "
                    "would repeat and miss sequences. That may last to the end, and takes more memory and time.",
                    number,
                    self._division.size,
                )
        self._number, self.cursor, self._fingerprints = number, Cursor(), {}
        self._earlier, self._done = {}, defaultdict(Done)

    def _ends_pass(self, number: int) -> bool:
        return number % (self._dataset.epochs_per_pass or 1) == 0

    def _deal(self, division: Ranks) -> Deal:
        return Deal(division.size, self._ranks.rank, self._ranks.size)

    def _old_shard(self, division: Ranks, shard: int) -> Dataset:
        if shard not in self._old_shards:
            dataset = self._open_as(Ranks(shard, division.size, division.seed_by_rank))
            self._old_shards[shard] = self._resources.enter_context(dataset)
        return self._old_shards[shard]

    def _fingerprint(self, shard: int) -> Any:
        if shard not in self._fingerprints:
            self._fingerprints[shard] = fingerprint(self._shard_epochs[shard])
        return self._fingerprints[shard]

    def _compare(self, saved_number: int) -> None:
        """Between two passes, the data may change freely."""
        saved, self._saved_fingerprints, self.changes = self._saved_fingerprints, {}, []
        if saved_number != self._number and self._ends_pass(saved_number):
            return
        for shard in sorted(self._shard_epochs.keys() & saved.keys()):
            found = differences(saved[shard], self._fingerprint(shard))
            self.changes += [change for change in found if change not in self.changes]


def state_of_version_1(ranks: Ranks, number: int, cursor: Cursor, *, has_shards: bool = False) -> dict[str, Any]:
    """The state of a rank whose save holds only a cursor. `has_shards` says that its dataset divided itself by rank.

    With buckets or shuffled batches, such a cursor does not tell what is done. On other ranks, all then comes again.
    """
    done = Done()
    if not cursor.batches:
        done.add(np.arange(cursor.position))
        if cursor.chunk:
            done.chunks[cursor.position] = set(range(cursor.chunk))
    is_divided = ranks.size == 1 or not ranks.seed_by_rank or has_shards
    empty: dict[str, Any] = {"division": None, "earlier": {}, "fingerprints": {}}
    return {**_basic_state(ranks, number, cursor, is_divided), **empty, "done": _to_dicts({ranks.rank: done})}


def _basic_state(ranks: Ranks, number: int, cursor: Cursor, is_divided: bool) -> dict[str, Any]:
    return {
        "version": _VERSION,
        "ranks": ranks.size,
        "seed_by_rank": ranks.seed_by_rank,
        "is_divided": is_divided,
        "epoch": number,
        "cursor": [int(cursor.position), int(cursor.chunk), int(cursor.batches)],
    }


def _to_dicts(by_shard: Mapping[int, Done]) -> dict[str, Any]:
    return {str(shard): done.to_dict() for shard, done in by_shard.items()}


def _joined(stored: Sequence[Mapping[str, Any]]) -> defaultdict[int, Done]:
    by_shard: defaultdict[int, Done] = defaultdict(Done)
    for entries in stored:
        for shard, entry in entries.items():
            by_shard[int(shard)].update(Done.from_dict(entry))
    return by_shard
