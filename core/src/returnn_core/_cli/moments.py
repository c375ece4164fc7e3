"""The mean and standard deviation per feature, over more frames than fit in memory."""

from typing import Any

import numpy as np

from returnn_core import UserError
from returnn_core._data.source import Array
from returnn_core._files.atomic import atomic_file


class Moments:
    def __init__(self) -> None:
        self._frames = 0
        self._mean: Any = 0.0
        self._squares: Any = 0.0  # About the mean: raw squares would lose a small spread around a large mean.

    def add(self, array: Array) -> None:
        if not array.size:
            return
        frames = np.asarray(array, np.float64).reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
        mean, total = frames.mean(axis=0), self._frames + len(frames)
        shift = mean - self._mean
        self._squares += np.square(frames - mean).sum(axis=0) + shift**2 * (self._frames * len(frames) / total)
        self._mean += shift * (len(frames) / total)
        self._frames = total

    def summary(self) -> dict[str, Any]:
        if not self._frames:
            raise UserError("The chosen sequences have no frames for statistics. Check --startseq and --endseq.")
        return {"frames": self._frames, "mean": self._mean, "std_dev": np.sqrt(self._squares / self._frames)}

    def save(self, prefix: str) -> None:
        """One number per line, as the audio options `norm_mean` and `norm_std_dev` read them."""
        for name in ("mean", "std_dev"):
            path = f"{prefix}.{name}.txt"
            try:
                with atomic_file(path) as temporary:
                    np.savetxt(temporary, self.summary()[name])
            except OSError as error:
                raise UserError(f"Cannot write {path}: {error.strerror}. Change --dump_stats.") from None
