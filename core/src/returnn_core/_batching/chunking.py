"""Cutting sequences into overlapping chunks."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any

import attrs

from returnn_core._batching.limits import Limit, check_limit, per_key
from returnn_core._data.source import Seq
from returnn_core._errors import UserError


@attrs.frozen
class Chunking:
    """The config keys `chunking` and `min_chunk_size`. Each field is a number, or a dict by data key."""

    size: Limit
    step: Limit = None  # Defaults to the size.
    min_size: Limit = None

    @classmethod
    def parse(cls, option: Any, min_size: Limit = None) -> "Chunking | None":
        """From `"size:step"`, `size` or `(size, step)`. None if that turns chunking off."""
        parts = list(option) if isinstance(option, list | tuple) else [option]
        if isinstance(option, str):
            parts = [int(part) if part.strip().isdecimal() else part or None for part in option.split(":")]
        values = [value for part in parts for value in (part.values() if isinstance(part, Mapping) else [part])]
        if len(parts) > 2 or not all(v is None or (isinstance(v, numbers.Integral) and int(v) >= 0) for v in values):
            raise UserError(
                f"Cannot use chunking = {option!r}. Write 'size:step', size, or (size, step), "
                "with whole numbers or dicts from data key to whole numbers."
            )
        check_limit(min_size, "min_chunk_size")
        return cls(parts[0], parts[1] if len(parts) > 1 else None, min_size) if parts and parts[0] else None

    def split(self, seq: Seq, timed_keys: Collection[str], shift: float = 0.0) -> list[Seq]:
        """The first chunk starts at `shift` times the step. Keys without a size, and the tag, are in each chunk."""
        steps, min_sizes = per_key(self.step, timed_keys), per_key(self.min_size, timed_keys)
        chunks = {}
        for key, size in per_key(self.size, timed_keys).items():
            array = seq.data[key]
            step = int(steps.get(key, size))
            pieces = (array[start : start + int(size)] for start in range(int(shift * step), len(array), step))
            chunks[key] = [piece for piece in pieces if len(piece) >= min_sizes.get(key, 0)]
        if not chunks:
            return [seq]
        if len({len(pieces) for pieces in chunks.values()}) > 1:
            counts = ", ".join(
                f"{len(pieces)} of {key!r} (length {len(seq.data[key])})" for key, pieces in chunks.items()
            )
            raise UserError(
                f"The keys of {seq.tag!r} give different numbers of chunks: {counts}. "
                "Give chunking a size and step for each key, and leave out the keys that are not to be cut."
            )
        rows = zip(*chunks.values(), strict=True)
        return [Seq(seq.tag, seq.data | dict(zip(chunks, row, strict=True)), seq.complete_frac) for row in rows]
