"""The dataset behind a `GeneratingDataset` whose `generate_seq` is the user's. It needs the toy plugin."""

from collections.abc import Callable
from typing import Any

import numpy as np

from returnn_core import Seq
from returnn_core.kit import DatasetOptions
from returnn_core_datasets_toy import GeneratedDataset


class GeneratedByUser(GeneratedDataset):
    """`owner` is a weak reference to the classic object."""

    def __init__(
        self, options: DatasetOptions, owner: Callable[[], Any], num_seqs: float | None = None, window: int = 1
    ) -> None:
        super().__init__(options, owner()._declared_streams(), num_seqs, window)
        self._owner = owner

    def generate(self, index: int, random: np.random.RandomState) -> Seq:
        seq: Seq = self._owner()._generate(index, random)
        return seq
