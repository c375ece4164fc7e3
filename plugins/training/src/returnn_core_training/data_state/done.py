"""Which sequences of an epoch's shards are done, in a form that stays small in a save."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnn_core.kit import Indices


class Done:
    """A bit for each position of one shard. Batches may leave the epoch's order, so one position would not do."""

    def __init__(self) -> None:
        self._bits: NDArray[np.bool_] = np.zeros(0, bool)
        self.chunks: dict[int, set[int]] = {}  # By position, the chunks of sequences that are only partly done.

    def add(self, positions: Indices) -> None:
        size = int(positions.max(initial=-1)) + 1
        if size > len(self._bits):
            self._bits = np.pad(self._bits, (0, 2 * size - len(self._bits)))
        self._bits[positions] = True

    def add_chunk(self, position: int, chunk: int, count: int) -> None:
        self.chunks.setdefault(position, set()).add(chunk)
        if len(self.chunks[position]) == count:
            del self.chunks[position]
            self.add(np.array([position]))

    def update(self, other: "Done") -> None:
        self.add(np.flatnonzero(other._bits))
        for position, chunks in other.chunks.items():
            self.chunks.setdefault(position, set()).update(chunks)
        self.chunks = {position: chunks for position, chunks in self.chunks.items() if position not in self}

    def __contains__(self, position: int) -> bool:
        return position < len(self._bits) and bool(self._bits[position])

    def __len__(self) -> int:
        return int(self._bits.sum())

    def missing(self, size: int) -> Indices:
        """The positions below `size` that are not done."""
        return np.flatnonzero(~np.pad(self._bits[:size], (0, max(size - len(self._bits), 0))))

    def first_missing(self) -> int:
        return int(np.append(self._bits, False).argmin())

    def to_dict(self) -> dict[str, Any]:
        packed = zlib.compress(np.packbits(self._bits).tobytes().rstrip(b"\0"))
        chunks = [[position, sorted(chunks)] for position, chunks in self.chunks.items()]
        return {"bits": base64.b64encode(packed).decode(), "chunks": chunks}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Done":
        done = cls()
        done._bits = np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(stored["bits"])), np.uint8)) > 0
        done.chunks = {position: set(chunks) for position, chunks in stored["chunks"]}
        return done
