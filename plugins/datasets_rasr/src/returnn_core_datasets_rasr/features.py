"""Decoding the entries of feature caches."""

from typing import NamedTuple

import numpy as np

from returnn_core.kit import Array
from returnn_core_datasets_rasr.blocks import FEATURES, TIMES, Cursor
from returnn_core_datasets_rasr.container import U32


class Features(NamedTuple):
    """The frames of one segment."""

    frames: Array  # float32 (T, D). Without frames, D is 0.
    times: Array  # float64 (T, 2): the start and end of each frame, in seconds within the recording.


def decode_features(content: bytes) -> Features:
    """The frames of all blocks of an entry."""
    cursor = Cursor(content)
    blocks: list[Array] = []
    for count in cursor.blocks(FEATURES):
        if count > 0:
            if not blocks:
                dim = cursor.peek_number()
            blocks.append(_packets(cursor, count, dim))
    if not blocks:
        return Features(np.zeros((0, 0), np.float32), np.zeros((0, 2)))
    frames = np.concatenate([block[:, 1:-4] for block in blocks])
    times = np.concatenate([block[:, -4:] for block in blocks])
    return Features(frames.view("<f4"), times.view("<f8"))


def _packets(cursor: Cursor, count: int, dim: int) -> Array:
    """A row of 32-bit words for each frame: the dim, the values, and four words of times."""
    words = 1 + dim + TIMES.size // U32.size
    start = cursor.skip(count * words * U32.size)
    packets = np.frombuffer(cursor.content, "<u4", count * words, start).reshape(count, words)
    wrong = packets[:, 0] != dim
    if wrong.any():
        frame = int(wrong.argmax())
        cursor.offset = start + frame * words * U32.size
        raise cursor.damaged(f"a frame has {packets[frame, 0]} values, where the first has {dim}")
    return packets
