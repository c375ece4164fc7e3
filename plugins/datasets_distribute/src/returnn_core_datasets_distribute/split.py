"""Which entries an epoch gets: the size-balanced split, and this process's shard of it."""

from collections.abc import Sequence
from itertools import pairwise

import attrs

from returnn_core import UserError
from returnn_core.kit import DatasetOptions, Ranks


def split_by_size(sizes: Sequence[int], count: int) -> list[slice]:
    """`count` consecutive, non-empty bins of about equal size. The rules decide users' results and must not change."""
    starts, load, rest = [0], 0, sum(sizes)
    goal = rest / count
    for index, size in enumerate(sizes):
        rest -= size
        later_bins = count - len(starts)
        if len(sizes) - index <= later_bins:
            joins = False
        elif not later_bins or load + size <= goal:
            load += size
            continue
        else:
            joins = starts[-1] == index or abs(load + size - goal) <= abs(load - goal)
        starts.append(index + joins)
        # As in RETURNN, an entry that opens a bin counts towards its load but not towards its goal.
        load = 0 if joins else size
        goal = rest / later_bins
    return [slice(*bounds) for bounds in pairwise([*starts, len(sizes)])]


def shard_over_ranks(options: DatasetOptions, distrib_shard_files: bool) -> DatasetOptions:
    """The options with the final shard. Ranks that it accounts for are taken out, so they divide nothing twice."""
    ranks, count = options.ranks, options.num_shards
    if ranks.size == 1:
        return options
    own = bool(options.changed("_num_shards"))
    # An engine that shards hands its ranks down as the default shard, which workers on the way may divide further.
    if not own and not ranks.seed_by_rank and count % ranks.size == 0:
        return attrs.evolve(options, ranks=Ranks())
    if not distrib_shard_files:
        return options
    if own:
        raise UserError("distrib_shard_files and _num_shards would both divide the files. Remove one of them.")
    index = ranks.rank * count + options.shard_index
    return attrs.evolve(options, ranks=Ranks(), _num_shards=ranks.size * count, _shard_index=index)
