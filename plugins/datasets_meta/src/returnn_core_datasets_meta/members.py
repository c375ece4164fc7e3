"""What wrappers check and ask of their sub-datasets and of their own options."""

from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from returnn_core import Dataset, Stream, UserError
from returnn_core.kit import (
    ORDER_OPTIONS,
    Array,
    Corpus,
    DatasetOptions,
    Epoch,
    IndexedEpoch,
    Indices,
    Ordering,
    error_context,
    log,
    suggest,
    whole_number,
)

UNSHARDED: Mapping[str, Any] = {"_num_shards": 1, "_shard_index": 0}
NO_INDICES = np.zeros(0, np.int64)


def open_leader(wrapper: Dataset, spec: Any, name: str) -> Dataset:
    """Open a member that makes its own order, and so does the wrapper's sharding."""
    member = wrapper.open_member(spec, name)
    check_shard(wrapper, member)
    return member


def check_shard(wrapper: Dataset, member: Dataset) -> None:
    wanted, found = ((d.options.shard_index, d.options.num_shards) for d in (wrapper, member))
    if wanted[1] == 1 or found == wanted:
        return
    problem = "{!r} reads shard {} of {}, not its wrapper's shard {} of {}.".format(member.name, *found, *wanted)
    if not member.options.given.keys() & UNSHARDED:
        raise UserError(f"{problem} Give it as a dict, not as an open dataset.")
    log.warning("Dataset %s Set _num_shards and _shard_index in one place only.", problem)


def open_follower(wrapper: Dataset, spec: Any, name: str) -> Dataset:
    """Open a member that is told which sequences to read, and make sure that it can be told."""
    member = wrapper.open_member(spec, name, UNSHARDED)
    if member.corpus is None:
        member.epoch(1, seq_list=[])
    else:
        member.epoch(1, seq_order=NO_INDICES)
    return member


def warn_of_ignored_order(dataset: Dataset, deciding: Dataset, *also: str) -> None:
    changed = dataset.options.changed(*ORDER_OPTIONS, *also)
    ignored = " and ".join(n for n in changed if getattr(dataset.options, n) != getattr(deciding.options, n))
    if ignored:
        log.warning(
            "Dataset %r ignores %s, as %r decides the order. Set it there.", dataset.name, ignored, deciding.name
        )


def warn_of_idle_options(wrapper: Dataset, *names: str, where: str) -> None:
    """RETURNN ignores these options without a word, so configs that work have them."""
    ignored = " and ".join(wrapper.options.changed(*names))
    if ignored:
        log.warning("Dataset %r ignores %s. Set it %s.", wrapper.name, ignored, where)


def cut_epoch(options: DatasetOptions, size: int, number: int) -> Indices:
    """The positions that `partition_epoch` and `repeat_epoch` take from `size` sequences that are sharded already."""
    if not size:
        return NO_INDICES
    cuts = DatasetOptions(
        partition_epoch=options.partition_epoch, repeat_epoch=options.repeat_epoch, settings=options.settings
    )
    return Ordering(cuts, Corpus(size, list)).indices(number)


def member_stream(member: Dataset, key: str) -> Stream:
    if key not in member.streams:
        raise UserError(f"data_map names the key {key!r}, which {member.name!r} lacks. {suggest(key, member.streams)}")
    return member.streams[key]


def streams_difference(found: Mapping[str, Stream], expected: Mapping[str, Stream]) -> str | None:
    """What keeps sequences of the two from sharing a batch, if anything. Labels do not count."""
    if found.keys() != expected.keys():
        return f"the keys {sorted(found)}, not {sorted(expected)}"
    for key, stream in found.items():
        field = stream.difference(expected[key])
        if field:
            return f"the {field} {getattr(stream, field)} for {key!r}, not {getattr(expected[key], field)}"
    return None


def epoch_tags(epoch: Epoch) -> list[str]:
    """The tags at all positions. A stream that does not know its corpus indices is read through; gaps are empty."""
    if isinstance(epoch, IndexedEpoch):
        with error_context(epoch.place):
            return epoch.tags(np.arange(len(epoch)))
    if epoch.indices is not None and epoch.dataset.corpus is not None:
        return epoch.dataset.corpus.tags_at(epoch.indices)
    read = {position: seq.tag for position, seq in epoch.numbered()}
    return [read.get(position, "") for position in range(epoch.size or max(read, default=-1) + 1)]


def tags_to_follow(epoch: Epoch) -> list[str]:
    """`epoch_tags` with a stand-in for each sequence that a stream skips, so that others keep their positions."""
    tags = epoch_tags(epoch)
    stand_in = next(filter(None, tags), None)
    if stand_in is None:
        return []
    return [tag or stand_in for tag in tags]


def time_lengths(epoch: Epoch, key: str, size: int) -> Array:
    """The real length of `key` at each position, from metadata if there is any."""
    known = epoch.lengths() if isinstance(epoch, IndexedEpoch) else {}
    if key in known:
        return known[key]
    log.info("%s: reading %d sequences to sort them. seq_order_seq_lens_file would save that.", epoch.place, size)
    lengths = np.zeros(size, np.int64)
    for position, seq in epoch.numbered():
        if seq.data[key].ndim:
            lengths[position] = len(seq.data[key])
    return lengths


def with_dims(streams: Mapping[str, Stream], data_dims: Any) -> dict[str, Stream]:
    """`streams` with the option `data_dims` applied."""
    changed = dict(streams)
    for key, entry in checked_dict(data_dims, "data_dims", "{key: (dim, ndim)}", streams).items():
        dim = entry[0] if is_pair(entry) else entry
        if dim is not None:
            dim = whole_number(dim, "A dim in data_dims", 1)
        changed[key] = attrs.evolve(streams[key], dim=dim)
    return changed


def is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


def checked_dict(value: Any, option: str, form: str, keys: Iterable[str] | None = None) -> Mapping[Any, Any]:
    """An option that is a dict, with None for an empty one. If `keys` are given, it may have no others."""
    if not isinstance(value, Mapping | None):
        raise UserError(f"{option} is {value!r:.80}. Write it as {form}.")
    if keys is not None:
        known = list(keys)
        for key in value or ():
            if key not in known:
                raise UserError(f"{option} has the unknown entry {key!r}. {suggest(key, known)}")
    return value or {}
