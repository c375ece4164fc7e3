"""Decoding the entries of alignment caches."""

import re
import struct
from typing import NamedTuple

import numpy as np

from returnn_core.kit import Array
from returnn_core_datasets_rasr.blocks import ALIGNMENT, TIMES, Cursor
from returnn_core_datasets_rasr.runs import find_runs, item_times, read_runs

PLAIN = b"ALIGNRLE"
WITH_NAMES = b"AALPHRLE"
_TIED = b"ALIGNEMI"

_WEIGHTED = 1 << 31  # Added to the version, in place of an item count.
_WEIGHT_FORMATS = {1: (struct.Struct("<H"), 65535), 2: (struct.Struct("<f"), 1)}  # By version, with the divisor.
MAX_ITEMS = 1 << 24  # Five bytes can stand for 128 items, so the size of an entry is no bound.

# The number of names, the first one's emission, its size and its first character.
_START_OF_NAMES = re.compile(rb"(?:[\x80-\xff]{0,4}[\0-\x7f]){2}[^\0]\0\0\0[^\0]")

_Items = tuple[Array, Array, Array]


class Alignment(NamedTuple):
    """The items of one segment, as arrays of equal length."""

    times: Array  # int64 frame indices. A soft alignment has several items for a frame.
    emissions: Array  # uint32 allophone states, which `split_emissions` takes apart.
    weights: Array  # float64.
    tied: bool  # The emissions are classes instead, after RASR's state tying.


def decode_alignment(content: bytes) -> Alignment:
    """The items of all blocks of an entry."""
    cursor = Cursor(content)
    packets: list[_Items] = []
    tied = False
    room = MAX_ITEMS
    for count in cursor.blocks(ALIGNMENT):
        for packet in range(count):
            magic = cursor.take(len(PLAIN))
            if magic not in (PLAIN, WITH_NAMES, _TIED):
                raise cursor.damaged(f"an alignment has the unknown encoding {magic!r}")
            if packets and tied != (magic == _TIED):
                raise cursor.damaged("classes and allophone states are mixed")
            tied = magic == _TIED
            packets.append(_items(cursor, room))
            room -= len(packets[-1][0])
            if magic == WITH_NAMES:
                _skip_names(cursor, is_last_packet=packet == count - 1)
            cursor.skip(TIMES.size)
    if not packets:
        return Alignment(np.zeros(0, np.int64), np.zeros(0, np.uint32), np.zeros(0), tied)
    times, emissions, weights = (np.concatenate(column) for column in zip(*packets, strict=True))
    return Alignment(times, emissions, weights, tied)


def _items(cursor: Cursor, room: int) -> _Items:
    head = cursor.number()
    count = cursor.var() if head >= _WEIGHTED else head
    if count > room:
        raise cursor.damaged(f"an alignment claims {count:,} items, while the limit is {MAX_ITEMS:,} for an entry")
    if head >= _WEIGHTED:
        return _weighted_items(cursor, count, version=head - _WEIGHTED)
    words, repeats = read_runs(cursor.content, find_runs(cursor, count))
    return item_times(words, repeats, count), words.repeat(repeats), np.ones(count)


def _weighted_items(cursor: Cursor, count: int, version: int) -> _Items:
    if version not in _WEIGHT_FORMATS:
        raise cursor.damaged(f"a weighted alignment has the unknown version {version}")
    layout, divisor = _WEIGHT_FORMATS[version]
    times: list[int] = []
    emissions = []
    weights = []
    time = 0
    while len(times) < count:
        items, has_time = divmod(cursor.var(), 2)
        if has_time:
            time = cursor.var()
        if len(times) + items > count:
            raise cursor.damaged(f"an alignment has more than the {count:,} items that it claims")
        for _ in range(items):
            times.append(time)
            emissions.append(cursor.var())
            weights.append(cursor.number(layout) / divisor)
        time += 1
    return np.array(times, np.int64), np.array(emissions, np.uint32), np.array(weights, np.float64)


def only_names_follow(content: bytes, offset: int) -> bool:
    """Whether names start here and no block comes after them, so that nobody needs to know where they end."""
    starts = _START_OF_NAMES.match(content, offset, len(content) - TIMES.size)
    return starts is not None and content.find(ALIGNMENT, offset) < 0


def _skip_names(cursor: Cursor, is_last_packet: bool) -> None:
    """Pass the names of the emissions in use. As in RETURNN, only their indices count."""
    if is_last_packet and only_names_follow(cursor.content, cursor.offset):
        cursor.offset = len(cursor.content) - TIMES.size
        return
    for _ in range(cursor.var()):
        cursor.var()
        cursor.string()
