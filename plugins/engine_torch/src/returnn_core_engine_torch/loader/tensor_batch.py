"""What a `DataLoader` hands out."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from returnn_core.kit import Array, Batch

FILLER_TAG = "<filler>"

_WIDENED = {"uint16": np.int32, "uint32": np.int64}  # torch can hardly compute with these.


@dataclass  # Lightning looks into dataclasses for the batch size, and to change the precision.
class TensorBatch:
    """Several sequences with one tensor for each data key."""

    tags: list[str]
    texts: dict[str, list[str]]  # The keys whose values are strings, which no tensor can hold.
    data: dict[str, torch.Tensor]  # Axis 0 is the batch. Axis 1 is time, padded with zeros.
    lengths: dict[str, torch.Tensor]  # For the keys of `data` that have a time axis.

    @property
    def is_filler(self) -> bool:
        """Whether the batch only keeps this rank in step with the others. Its loss should count for nothing."""
        return self.tags == [FILLER_TAG]

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "TensorBatch":
        """The batch with its data and lengths on `device`."""
        data = {key: tensor.to(device, non_blocking=non_blocking) for key, tensor in self.data.items()}
        lengths = {key: tensor.to(device, non_blocking=non_blocking) for key, tensor in self.lengths.items()}
        return replace(self, data=data, lengths=lengths)


def to_tensors(batch: Batch) -> TensorBatch:
    converted = TensorBatch(list(batch.tags), {}, {}, {})
    for key, array in batch.data.items():
        if array.dtype.kind in "OSUT":
            converted.texts[key] = array.tolist()
            continue
        converted.data[key] = _tensor(array)
        if key in batch.lengths:
            converted.lengths[key] = _tensor(batch.lengths[key])
    return converted


def _tensor(array: Array) -> torch.Tensor:
    dtype = _WIDENED.get(array.dtype.name, array.dtype.newbyteorder("="))
    return torch.from_numpy(np.require(array, dtype, ["C", "W"]))
