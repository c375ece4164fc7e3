"""Batches on their way to the device."""

from collections.abc import Generator
from contextlib import closing
from typing import Any, TypeAlias

import numpy as np
import torch

from returnn_core.kit import Array, Batch, in_background

Arrays: TypeAlias = dict[str, Any]  # Torch tensors on the device; strings stay in NumPy.

_WIDENED = {"uint16": np.int32, "uint32": np.int64}  # torch can hardly compute with these.


class Transfer:
    def __init__(self, device: torch.device, float_dtype: torch.dtype | None) -> None:
        self._device, self._float_dtype = device, float_dtype
        # One stream for good, as the allocator keeps a pool for each.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def arrays(self, batch: Batch) -> Arrays:
        return {key: self._tensor(array) for key, array in batch.data.items()}

    def ahead(
        self, batches: Generator[Batch, None, None], *, threaded: bool = True
    ) -> Generator[tuple[Batch, Arrays], None, None]:
        """On CUDA, a thread pins and copies the next batch on a stream of its own while the step runs.

        That thread also pulls `batches`. Without `threaded` there is none, as a dataset may be bound to this one.
        """
        if self._stream is None or not threaded:
            with closing(batches):
                yield from ((batch, self.arrays(batch)) for batch in batches)
            return
        with closing(in_background(self._copied(batches), 1)) as copies:
            for batch, arrays, copied in copies:
                consumer = torch.cuda.current_stream(self._device)
                consumer.wait_event(copied)
                for array in arrays.values():
                    if isinstance(array, torch.Tensor):
                        array.record_stream(consumer)  # Else the next copy could reuse memory that a kernel reads.
                yield batch, arrays

    def _copied(self, batches: Generator[Batch, None, None]) -> Generator[tuple[Batch, Arrays, Any], None, None]:
        torch.cuda.set_device(self._device)  # The current device is per thread.
        with closing(batches):
            for batch in batches:
                with torch.cuda.stream(self._stream):
                    arrays, copied = self.arrays(batch), torch.cuda.current_stream().record_event()
                yield batch, arrays, copied

    def _tensor(self, array: Array) -> Any:
        dtype = array.dtype
        if dtype.kind in "OSUT":
            return array
        if dtype.kind == "u" or not (dtype.isnative and array.flags.writeable and array.flags.c_contiguous):
            array = array.astype(_WIDENED.get(dtype.name, dtype.newbyteorder("=")), order="C")
        tensor = torch.from_numpy(array)
        if self._float_dtype is not None and dtype.kind == "f":
            tensor = tensor.to(self._float_dtype)
        if self._stream is not None:
            # torch's host allocator keeps the pinned buffer until the copy is done, and then reuses it.
            return tensor.pin_memory().to(self._device, non_blocking=True)
        return tensor.to(self._device)
