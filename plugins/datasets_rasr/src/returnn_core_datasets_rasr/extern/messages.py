"""Reading what the module in `for_rasr` writes."""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from returnn_core.kit import Array
from returnn_core_datasets_rasr.extern.child import Child

_MAX_HEADER_BYTES = 1 << 16


class Segment(NamedTuple):
    name: str
    features: Array  # (T, D)
    alignment: Array | None
    class_count: int | None  # None if RASR does not say.
    texts: dict[str, bytes]  # "orth" and "speaker_name", where it has them.


def receive_segments(child: Child) -> Iterator[Segment]:
    """Ends only when RASR has called `exit` and has ended well, so an epoch is never short."""
    while True:
        header = _header(child)
        if header["kind"] == "exit":
            child.finish()
            return
        if header["kind"] == "refusal":
            raise child.error(f"has a set-up that is not supported. {header['reason']}")
        arrays = {key: _array(child, np.dtype(dtype), shape) for key, dtype, shape in header["arrays"]}
        try:
            name = arrays["name"].tobytes().decode()
        except UnicodeDecodeError as error:
            raise child.error(f"sent the name {error.object!r}, which is not UTF-8. Save the corpus so.") from None
        class_count = header["output_dim"] if header["output_dim"] > 0 else None
        texts = {key: arrays[key].tobytes() for key in ("orth", "speaker_name") if key in arrays}
        yield Segment(name, arrays["data"], arrays.get("classes"), class_count, texts)


def _header(child: Child) -> Any:
    size = int.from_bytes(child.read(4), "little")
    try:
        header = json.loads(child.read(size)) if size <= _MAX_HEADER_BYTES else None
    except ValueError:
        header = None
    if not isinstance(header, dict):
        raise child.error(f"wrote other data to our pipe. Leave the file descriptor {child.pipe_end} to us.")
    return header


def _array(child: Child, dtype: np.dtype[Any], shape: list[int]) -> Array:
    return np.frombuffer(child.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
