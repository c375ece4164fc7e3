"""The lengths of one data key, as far as they were measured."""

from collections import Counter

import numpy as np

from returnn_core.kit import Array
from returnn_core_training.check.lengths import EpochLengths


class LengthFigures:
    """Estimates, which serve to plan batches, stay out of these."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._histogram: Counter[int] = Counter()
        self._extremes: set[int] = set()  # Chosen for their length, so they would bias the median and the mean.
        self.tells_padding = True

    def add(self, measured: EpochLengths) -> None:
        sample = measured.samples.get(self._key)
        if sample is None:
            self._count(measured.lengths()[self._key])
            return
        self._count(sample.lengths)
        self._extremes.update(sample.extremes.tolist())
        self.tells_padding &= sample.follows_index

    def summary(self) -> dict[str, float]:
        values, counts = np.array(sorted(self._histogram.items())).T
        seen = self._extremes.union(self._histogram)
        median = values[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
        mean = np.average(values, weights=counts)
        return {"min": min(seen), "median": int(median), "mean": float(mean), "max": max(seen)}

    def _count(self, lengths: Array) -> None:
        values, counts = np.unique(lengths, return_counts=True)
        self._histogram.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
