"""The run-length encoding of alignments whose weights are all 1.

Only a run's first byte says where the next starts. Read as a signed number c, it announces c emissions if positive, one
emission for -c items if negative, and a new time if zero.
"""

import numpy as np

from returnn_core.kit import Array, Indices
from returnn_core_datasets_rasr.blocks import Cursor
from returnn_core_datasets_rasr.container import U32

_STEPS_AT_ONCE = 32

# By the value of a run's first byte.
_CODES = np.arange(256, dtype=np.uint8).view(np.int8).astype(np.int64)
_WORDS = np.maximum(_CODES, 1)
_ITEMS_PER_WORD = np.where(_CODES > 0, 1, -_CODES)
_ITEMS = (_WORDS * _ITEMS_PER_WORD).astype(np.int16)
_BYTES = 1 + U32.size * _WORDS
_ITEMS_AND_BYTES = list(zip(_ITEMS.tolist(), _BYTES.tolist(), strict=True))


def find_runs(cursor: Cursor, count: int) -> Indices:
    """The offset of each run of an alignment with `count` items."""
    content = cursor.content
    offset = cursor.offset
    heads = []
    missing = count
    try:
        while missing > 0:
            heads.append(offset)
            items, size = _ITEMS_AND_BYTES[content[offset]]
            missing -= items
            offset += size
    except IndexError:
        raise cursor.damaged(f"an alignment has fewer than the {count:,} items that it claims") from None
    if missing < 0:
        raise cursor.damaged(f"an alignment has more than the {count:,} items that it claims")
    cursor.skip(offset - cursor.offset)
    return np.array(heads, np.int64)


def find_runs_in_step(content: bytes, starts: Indices, counts: Indices) -> tuple[Indices, Indices] | None:
    """`find_runs` for many alignments that are not empty, taking one run of each at a time.

    Gives the offsets of all runs, and where each alignment's runs end. None if they do not fit the counts.
    """
    if len(content) >= 2**31:
        return None
    codes = np.frombuffer(content, np.uint8)
    found = []
    ends = starts.copy()
    missing = counts.copy()
    while len(rows := np.flatnonzero(missing)):
        offsets, items = _walk(codes, ends[rows])
        left = missing[rows]
        is_run = np.ones(items.shape, bool)
        ending = np.flatnonzero(items.sum(axis=0) >= left)
        last_items = items[:, ending]
        is_run[:, ending] = last_items.cumsum(axis=0) - last_items < left[ending]  # Later steps are past the runs.
        found.append(offsets[:-1][is_run])
        missing[rows] -= (items * is_run).sum(axis=0)
        ends[rows] = offsets[is_run.sum(axis=0), np.arange(len(rows))]
        if missing.min() < 0 or ends.max() > len(codes):
            return None
    heads = np.sort(np.concatenate(found, dtype=np.int32))  # It sorts faster than 64 bits.
    return heads.astype(np.int64), ends


def _walk(codes: Array, starts: Indices) -> tuple[Indices, Array]:
    """The offsets and items of the next runs, with a row for each step. It does not stop to ask who is done."""
    offsets = np.empty((_STEPS_AT_ONCE + 1, len(starts)), np.int64)
    found = np.empty((_STEPS_AT_ONCE, len(starts)), np.uint8)
    offsets[0] = starts
    for here, after, code in zip(offsets[:-1], offsets[1:], found, strict=True):
        codes.take(here, mode="clip", out=code)
        np.add(here, _BYTES.take(code, mode="clip"), out=after)
    return offsets, _ITEMS.take(found, mode="clip")


def read_runs(content: bytes, heads: Indices) -> tuple[Array, Indices]:
    """The 32-bit words of these runs, and for how many items each stands. One that stands for none is a new time."""
    codes = np.frombuffer(content, np.uint8).take(heads).astype(np.intp)
    word_counts = _WORDS[codes]
    words_before = word_counts.cumsum() - word_counts
    offsets = (heads + 1 - U32.size * words_before).repeat(word_counts)
    offsets += np.arange(0, U32.size * len(offsets), U32.size)
    # NumPy gathers raw bytes faster than numbers that are not aligned.
    word_at_each_byte: Array = np.ndarray(len(content) - U32.size + 1, "V4", content, strides=(1,))
    return word_at_each_byte[offsets].view("<u4"), _ITEMS_PER_WORD[codes].repeat(word_counts)


def item_times(words: Array, repeats: Indices, count: int) -> Indices:
    times = np.arange(count)
    is_time = repeats == 0
    if is_time.any():
        jumps = np.concatenate([[0], repeats.cumsum()[is_time]])  # The item before which each new time stands.
        shifts = np.concatenate([[0], words[is_time]]) - jumps
        times += shifts.repeat(np.diff(jumps, append=count))
    return times
