"""Finding the largest `batch_size` that fits a GPU, by running the batches that each candidate would give."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import torch

from returnn_core import UserError
from returnn_core_engine_torch.check.step import TrialSteps
from returnn_core_training.check import BatchPlan, FittingLimit, LargestBatch

_USABLE_SHARE = 0.9  # Of the device's memory. CUDA itself and the gaps between tensors take the rest.
_PRECISION = 1.03
_KEYS = ("batch_size", "packed_batch_size")


def find_fitting_limit(steps: TrialSteps, name: str, plan: BatchPlan) -> FittingLimit | None:
    """None if no number in the config limits the frames of a batch. Both limits are scaled alike if both are set."""
    batching, replan = plan.largest[0].batching, plan.largest_with
    limits = {key: getattr(batching, key) for key in _KEYS if getattr(batching, key)}
    if not limits or replan is None or batching.buckets or callable(batching.batch_size):
        return None
    usable = _USABLE_SHARE * torch.cuda.get_device_properties(steps.device).total_memory

    def batches(factor: float) -> Sequence[LargestBatch]:
        return replan(attrs.evolve(batching, **{key: _scaled(limit, factor) for key, limit in limits.items()}))

    def fits(factor: float) -> bool:
        try:
            return steps.peak_memory(batches(factor)) <= usable
        except torch.OutOfMemoryError:
            return False

    most = replan(attrs.evolve(batching, batch_size=None, packed_batch_size=None))[0].values
    least = batches(0)[0].values
    key, limit = next(iter(limits.items()))
    factor = 1.0
    if fits(factor):
        while batches(factor)[0].values < most:
            if not fits(2 * factor):
                break
            factor *= 2
        else:
            return FittingLimit(dataset=name, key=key, value=None)
    else:
        factor /= 2
        while not fits(factor):
            if batches(factor)[0].values <= least:
                raise UserError(
                    f"The longest sequence of {name!r} does not fit the device, even in a batch of its own. "
                    "Set max_seq_length or chunking, or use a smaller model."
                )
            factor /= 2
    return FittingLimit(dataset=name, key=key, value=_scaled(limit, _bisect(fits, factor, 2 * factor)))


def _bisect(fits: Callable[[float], bool], low: float, high: float) -> float:
    while high > _PRECISION * low:
        middle = (low + high) / 2
        if fits(middle):
            low = middle
        else:
            high = middle
    return low


def _scaled(limit: Any, factor: float) -> Any:
    if isinstance(limit, Mapping):
        return {key: _scaled(own, factor) for key, own in limit.items() if own}
    return max(int(limit * factor), 1)
