"""Modules whose parameters are kept, but not trained: a running mean, and the points of a curve."""

import math
from collections.abc import Mapping

from returnn_core import Dim, Tensor, UserError
from returnn_core_engine_torch import get_run_ctx
from returnn_core_frontend._context import get_default_float_dtype, is_training
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._modules.parameter import Parameter
from returnn_core_frontend._ops.common import Axes, as_dims, union
from returnn_core_frontend._ops.creation import cast, convert_to_tensor, copy_to_device
from returnn_core_frontend._ops.elementwise import clip_by_value, lerp, where
from returnn_core_frontend._ops.indexing import gather, search_sorted
from returnn_core_frontend._ops.joining import stack
from returnn_core_frontend._ops.reductions import reduce_mean

__all__ = ["PiecewiseLinear", "PiecewiseLinearStepwiseScheduler", "RunningMean"]


class RunningMean(Module):
    """A call moves `mean` by the share `alpha` towards the input's mean over all other dims, and returns it.

    It starts at zero, or with `is_prob_distribution` at the uniform distribution.
    """

    def __init__(
        self,
        in_dim: Axes,
        *,
        alpha: float,
        dtype: str | None = None,
        is_prob_distribution: bool | None = None,
        update_only_in_train: bool = True,
    ) -> None:
        self.in_dim = in_dim
        self.alpha = alpha
        self.is_prob_distribution = is_prob_distribution
        self.update_only_in_train = update_only_in_train
        dims = as_dims(in_dim)
        initial = 1 / math.prod(dim.get_dim_value() for dim in dims) if is_prob_distribution else 0.0
        self.mean = Parameter(dims, dtype, auxiliary=True, initial=initial)

    def __call__(self, x: Tensor) -> Tensor:
        if is_training(RunningMean.__call__) or not self.update_only_in_train:
            present = reduce_mean(x, axis=x.remaining_dims(self.mean.dims))
            self.mean.assign_add((present - self.mean) * self.alpha)
        return self.mean


class PiecewiseLinear(Module):
    """Interpolates between `points`, which map numbers to numbers or Tensors. It is constant beyond the ends."""

    def __init__(self, points: Mapping[float, float | Tensor]) -> None:
        if not points:
            raise UserError("PiecewiseLinear got no points. Give at least one, as in {0: 0.0, 1000: 1.0}.")
        keys, dtype = sorted(points), get_default_float_dtype()
        values = [convert_to_tensor(points[key], dtype=dtype) for key in keys]
        dims = union(*(value.dims for value in values))
        self.points_dim = Dim(len(keys), name="points")
        stacked, _ = stack([x.copy_compatible_to_dims(dims, unbroadcast=True) for x in values], out_dim=self.points_dim)
        self._keys = Parameter([self.points_dim], auxiliary=True, initial=keys)
        self._values = Parameter(stacked, auxiliary=True)

    def __call__(self, x: Tensor) -> Tensor:
        x = copy_to_device(cast(x, self._keys.dtype), self._keys.device)
        following = search_sorted(self._keys, x, axis=self.points_dim)
        last = self.points_dim.get_dim_value() - 1
        ends = [clip_by_value(index, 0, last) for index in (following - 1, following)]
        left, right = (gather(self._keys, indices=index) for index in ends)
        has_width = right > left
        weight = where(has_width, x - left, 0.0) / where(has_width, right - left, 1.0)
        start, end = (gather(self._values, indices=index) for index in ends)
        return lerp(start, end, weight)


class PiecewiseLinearStepwiseScheduler(PiecewiseLinear):
    """A call gives the value of the curve at the global training step."""

    def __call__(self) -> Tensor:  # type: ignore[override]
        return super().__call__(convert_to_tensor(get_run_ctx().step))
