"""CombinedDataset's own orderings. The generators and the order of calls on them decide users' results."""

import math
import random
from collections.abc import Sequence

import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array, Epoch, Indices
from returnn_core_datasets_meta.mixed import Schedule
from returnn_core_datasets_meta.taking_turns import Chooser, Lane

REMAINING = "remaining"


def shuffled_owners(sizes: Sequence[int], seed: int) -> Indices:
    owners = np.repeat(np.arange(len(sizes)), sizes).tolist()
    random.Random(int(seed)).shuffle(owners)
    return np.array(owners, np.int64)


def progress_of(part: Epoch) -> Array:
    """It need not rise evenly: that of a MultiProcDataset goes in steps."""
    return np.fromiter(map(part.complete_frac, range(part.size or 0)), np.float64)


def by_progress(progress: Sequence[Array]) -> tuple[Schedule, Array]:
    """The part that is least far with its next sequence comes next. Also gives how far that is, for each position."""
    chained = np.concatenate([np.maximum.accumulate(own) for own in progress])
    order = np.argsort(chained, kind="stable")
    return Schedule.chained([len(own) for own in progress]).at(order), chained[order]


def noisy_owners(sizes: Sequence[int], gumbel_scale: float | str, seed: int) -> Indices:
    generator, used, chosen = np.random.RandomState(seed), [0] * len(sizes), []
    for _ in range(sum(sizes)):
        unfinished = [j for j, size in enumerate(sizes) if used[j] < size]
        owner = unfinished[_noisy_choice([(used[j], sizes[j]) for j in unfinished], gumbel_scale, generator)]
        used[owner] += 1
        chosen.append(owner)
    return np.array(chosen, np.int64)


def _noisy_choice(progress: Sequence[tuple[int, float]], scale: float | str, generator: np.random.RandomState) -> int:
    remaining = 1 - max((used + 1) / size for used, size in progress)
    factor = remaining if scale == REMAINING else float(scale)
    noise = generator.gumbel(size=len(progress)).tolist()
    scores = [math.log(size - used) + factor * draw for (used, size), draw in zip(progress, noise, strict=True)]
    return scores.index(max(scores))


def interleaving(gumbel_scale: float | str | None, seed: int) -> Chooser:
    """`by_progress` or `noisy_owners` for members of unknown size."""
    generator = np.random.RandomState(seed)

    def choose(lanes: Sequence[Lane]) -> Lane:
        if gumbel_scale:
            return lanes[_noisy_choice([(lane.used, _size(lane)) for lane in lanes], gumbel_scale, generator)]
        return min(lanes, key=lambda lane: lane.next_frac or (lane.used + 1) / _size(lane))

    return choose


def drawing(seed: int) -> Chooser:
    """`shuffled_owners` for members of unknown size: the chance of each is what it has left."""
    generator = random.Random(int(seed))
    return lambda lanes: generator.choices(lanes, [_size(lane) - lane.used for lane in lanes])[0]


def _size(lane: Lane) -> float:
    """The best guess at the size of an unfinished member."""
    size: float | None = lane.epoch.size or lane.epoch.dataset.options.estimated_num_seqs
    if not size and lane.next_frac:
        size = (lane.used + 1) / lane.next_frac
    if not size:
        raise UserError(f"The size of {lane.epoch.dataset.name!r} is unknown. Give it the option estimated_num_seqs.")
    return max(size, lane.used + 1)
