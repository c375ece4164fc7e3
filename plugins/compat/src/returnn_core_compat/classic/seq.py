"""`DatasetSeq`: one sequence, as the classic protocol passes it."""

from collections.abc import KeysView, Mapping
from typing import Any

import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array
from returnn_core_compat.util.numbers_dict import NumbersDict


class DatasetSeq:
    """`features` is a dict of arrays, or one array that means `data`. One array as `targets` means `classes`."""

    def __init__(
        self,
        seq_idx: int,
        features: Any,
        *,
        targets: Any = None,
        seq_tag: str | None = None,
        complete_frac: float | None = None,
    ) -> None:
        self.seq_idx = seq_idx
        self.complete_frac = complete_frac
        self.seq_tag = f"seq-{seq_idx}" if seq_tag is None else seq_tag
        inputs = _by_key(features, "data")
        outputs = _by_key(targets, "classes")
        shared = sorted(inputs.keys() & outputs)
        if shared:
            raise UserError(f"Sequence {self.seq_tag!r} has {shared} in both features and targets. Keep one of each.")
        self.features = inputs | outputs

    @property
    def num_frames(self) -> NumbersDict:
        return NumbersDict({key: time_length(array) for key, array in self.features.items()})

    def get_data(self, key: str) -> Array:
        return self.features[key]

    def get_data_keys(self) -> KeysView[str]:
        return self.features.keys()

    def __repr__(self) -> str:
        return f"<DatasetSeq {self.seq_idx} {self.seq_tag!r}>"


def time_length(array: Any) -> int:
    return len(array) if np.ndim(array) else 1


def _by_key(arrays: Any, default_key: str) -> dict[str, Array]:
    if arrays is None:
        return {}
    if not isinstance(arrays, Mapping):
        arrays = {default_key: arrays}
    return {key: np.asarray(array) for key, array in arrays.items()}
