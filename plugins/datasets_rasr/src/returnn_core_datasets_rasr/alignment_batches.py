"""Decoding many alignments at once, which is several times faster than one by one."""

from typing import NamedTuple

import numpy as np

from returnn_core.kit import Array, Indices
from returnn_core_datasets_rasr.alignments import MAX_ITEMS, PLAIN, WITH_NAMES, only_names_follow
from returnn_core_datasets_rasr.blocks import ALIGNMENT, TIMES
from returnn_core_datasets_rasr.container import U32
from returnn_core_datasets_rasr.runs import find_runs_in_step, read_runs

MIN_BATCH = 10  # A step through all alignments costs about as much as this many runs do one by one.

_ONE_PACKET = U32.pack(len(ALIGNMENT)) + ALIGNMENT + U32.pack(1)
_USUAL_STARTS = (_ONE_PACKET + PLAIN, _ONE_PACKET + WITH_NAMES)
_COUNT_OFFSET = len(_USUAL_STARTS[0])
_RUNS_OFFSET = _COUNT_OFFSET + U32.size


class AlignmentBatch(NamedTuple):
    """The allophone states of several alignments, one after another."""

    emissions: Array
    repeats: Indices  # For how many items each emission stands.
    counts: Indices  # The items of each alignment.


def decode_batch(contents: list[bytes]) -> AlignmentBatch | None:
    """None unless each entry is one whole packet of runs. `decode_alignment` reads the rest, and names any damage."""
    if not all(content.startswith(_USUAL_STARTS) and len(content) > _RUNS_OFFSET for content in contents):
        return None
    counts = np.array([U32.unpack_from(content, _COUNT_OFFSET)[0] for content in contents])
    # The mark of a weighted alignment reads as a count above the limit.
    if counts.min() == 0 or not counts.max() * MIN_BATCH <= counts.sum() <= MAX_ITEMS:
        return None
    joined = b"".join(contents)
    starts = np.cumsum([0, *map(len, contents[:-1])])
    found = find_runs_in_step(joined, starts + _RUNS_OFFSET, counts)
    if found is None:
        return None
    heads, ends = found
    if not all(map(_ends_well, contents, (ends - starts).tolist())):
        return None
    words, repeats = read_runs(joined, heads)
    if not repeats.all():  # Few alignments have jumps in time.
        words, repeats = words[repeats > 0], repeats[repeats > 0]
    return AlignmentBatch(words, repeats, counts)


def _ends_well(content: bytes, runs_end: int) -> bool:
    if content.startswith(WITH_NAMES, len(_ONE_PACKET)):
        return only_names_follow(content, runs_end)
    return runs_end + TIMES.size == len(content)
