"""Epochs that put the keys of several members side by side."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import TypeAlias

from returnn_core import BadSequenceError, Dataset, Seq, UserError
from returnn_core.kit import (
    Array,
    Batch,
    Corpus,
    Epoch,
    IndexedEpoch,
    Indices,
    Numbered,
    SkipBudget,
    StreamEpoch,
    error_context,
)
from returnn_core_datasets_meta.following import as_asked

DataMap: TypeAlias = Mapping[str, tuple[str, str]]  # From our key to the member's name and its key.


def _join(tag: str, seqs: Mapping[str, Seq], data_map: DataMap) -> Seq:
    try:
        return Seq(tag, {key: seqs[name].data[sub_key] for key, (name, sub_key) in data_map.items()})
    except KeyError as error:
        raise UserError(f"The sequence {tag!r} has no key {error}. Correct data_map or the data.") from None


class JoinedEpoch(IndexedEpoch):
    """Position i is position i of every part."""

    def __init__(
        self, dataset: Dataset, number: int, parts: Mapping[str, IndexedEpoch], leader: str, data_map: DataMap
    ) -> None:
        super().__init__(dataset, number, len(parts[leader]))
        self._parts, self._leader, self._data_map = parts, leader, data_map
        self.min_threads = max(part.min_threads for part in parts.values())

    def read(self, positions: Indices) -> list[Seq]:
        read = {name: self._parts[name].read(positions) for name in self._sub_keys(self._data_map)}
        tags = [seq.tag for seq in read[self._leader]] if self._leader in read else self.tags(positions)
        rows = zip(*read.values(), strict=True)
        return [_join(t, dict(zip(read, row, strict=True)), self._data_map) for t, row in zip(tags, rows, strict=True)]

    def tags(self, positions: Indices) -> list[str]:
        return self._parts[self._leader].tags(positions)

    def lengths(self) -> Mapping[str, Array]:
        known = {name: self._parts[name].lengths() for name in self._sub_keys(self._data_map)}
        return {key: known[name][sub_key] for key, (name, sub_key) in self._data_map.items() if sub_key in known[name]}

    def read_padded(self, positions: Indices, keys: Collection[str]) -> Batch:
        read = {name: self._parts[name].read_padded(positions, subs) for name, subs in self._sub_keys(keys).items()}
        batch = Batch(read[self._leader].tags if self._leader in read else self.tags(positions), {}, {})
        for key in keys:
            name, sub_key = self._data_map[key]
            batch.data[key] = read[name].data[sub_key]
            if sub_key in read[name].lengths:
                batch.lengths[key] = read[name].lengths[sub_key]
        return batch

    def complete_frac(self, position: int, seq: Seq | None = None) -> float | None:
        return self._parts[self._leader].complete_frac(position, seq)

    def _sub_keys(self, keys: Collection[str]) -> dict[str, list[str]]:
        by_member: dict[str, list[str]] = {}
        for name, sub_key in dict.fromkeys(self._data_map[key] for key in keys):
            by_member.setdefault(name, []).append(sub_key)
        return by_member


def join_streams(
    dataset: Dataset,
    number: int,
    parts: Mapping[str, Epoch],
    leader: str,
    data_map: DataMap,
    expected: Mapping[str, Sequence[str]],
    whole: Mapping[str, tuple[Corpus, IndexedEpoch]],
) -> Epoch:
    """The same where a part is a stream.

    `expected` has the tags that streams were asked for. `whole` has members' entire corpora, for look-up as the
    leader's tags arrive.
    """

    def produce(start: int, threads: int | None) -> Numbered:
        budget = SkipBudget(Epoch(dataset, number))
        with ExitStack() as stack:
            streams = {
                name: stack.enter_context(closing(as_asked(part, expected.get(name), start, threads)))
                for name, part in parts.items()
            }
            for position, seqs in _common_positions(streams):
                lead = seqs[leader]
                try:
                    seqs |= {name: _look_up(corpus, epoch, lead.tag) for name, (corpus, epoch) in whole.items()}
                except BadSequenceError as error:
                    budget.spend([error])
                    continue
                joined = _join(lead.tag, seqs, data_map)
                joined.complete_frac = lead.complete_frac
                yield position, joined

    return StreamEpoch(dataset, number, produce, parts[leader].size)


def _common_positions(streams: Mapping[str, Iterator[tuple[int, Seq]]]) -> Iterator[tuple[int, dict[str, Seq]]]:
    """A position that one part skips as unreadable is left out of all."""
    heads = {name: next(stream, None) for name, stream in streams.items()}
    while all(heads.values()):
        ready = {name: head for name, head in heads.items() if head}
        latest = max(position for position, _ in ready.values())
        behind = [name for name, (position, _) in ready.items() if position < latest]
        if not behind:
            yield latest, {name: seq for name, (_, seq) in ready.items()}
        heads |= {name: next(streams[name], None) for name in behind or streams}


def _look_up(corpus: Corpus, whole: IndexedEpoch, tag: str) -> Seq:
    with error_context(whole.place):
        return whole.read(corpus.find([tag]))[0]
