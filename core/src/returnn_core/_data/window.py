"""The dataset option `window`."""

import attrs
import numpy as np

from returnn_core._data.source import Array, Stream
from returnn_core._errors import UserError, whole_number


class FrameWindow:
    """Each frame of `data` with its neighbours side by side. An even size grows by one."""

    def __init__(self, size: int) -> None:
        self.size = whole_number(size, "The option 'window'", 1) | 1

    def widen(self, stream: Stream | None) -> Stream:
        """The stream of the stacked frames."""
        if stream is None or stream.dim is None or len(stream.shape) != 1:
            raise UserError("The option 'window' needs a dense key 'data' with one feature axis. Remove the option.")
        return attrs.evolve(stream, shape=(stream.dim * self.size,), dim=stream.dim * self.size)

    def stack(self, frames: Array) -> Array:
        """Beyond the ends, the neighbours are zeros."""
        padded = np.pad(frames, [(self.size // 2, self.size // 2), (0, 0)])
        return np.concatenate([padded[shift : shift + len(frames)] for shift in range(self.size)], axis=1)
