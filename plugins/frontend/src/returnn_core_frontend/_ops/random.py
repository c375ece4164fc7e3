"""Random tensors, drawn from torch's global generator."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import to_device
from returnn_core_frontend._context import get_default_device
from returnn_core_frontend._ops.common import aligned, choose, masked, without, wrap
from returnn_core_frontend._ops.creation import in_selected_backend, zeros

__all__ = ["random", "random_choice_with_replacement", "random_normal", "random_uniform"]


def random(
    dims: Sequence[Dim],
    *,
    distribution: str,
    mean: Any = None,
    stddev: Any = None,
    bound: Any = None,
    minval: Any = None,
    maxval: Any = None,
    device: str | None = None,
    **options: Any,
) -> Tensor:
    """Draws from "uniform", "normal" or "truncated_normal". Parameters may be Tensors; `options` are those of `zeros`.

    `bound` stands for the limits -bound and bound. A truncated normal is by default cut at two deviations.
    """
    draw, accepted = choose("distribution", distribution, _DISTRIBUTIONS)
    if bound is not None:
        if minval is not None or maxval is not None:
            raise UserError("random got both bound and minval or maxval. Give one kind of limit.")
        minval, maxval = -bound, bound
    given = {"mean": mean, "stddev": stddev, "minval": minval, "maxval": maxval}
    given = {name: value for name, value in given.items() if value is not None}
    if unused := [name for name in given if name not in accepted]:
        raise UserError(f"The distribution {distribution!r} has no {unused[0]}. It takes {', '.join(accepted)}.")
    result = zeros(dims, device=device or get_default_device() or torch.get_default_device(), **options)
    raw = draw(result, **{name: _parameter(value, result) for name, value in given.items()})
    result.raw_tensor = in_selected_backend(raw, device)
    return result


def _parameter(value: Any, result: Tensor) -> Any:
    if not isinstance(value, Tensor):
        return value
    if value.dims:
        return to_device(aligned(value, result.dims), result.device)
    return value.raw_tensor.item()


def _uniform(blank: Tensor, minval: Any = 0, maxval: Any = None) -> Any:
    raw = blank.raw_tensor
    if maxval is None and raw.is_floating_point():
        maxval = 1
    elif maxval is None:
        if blank.sparse_dim is None:
            raise UserError("random_uniform needs maxval or sparse_dim to draw integers.")
        maxval = blank.sparse_dim.get_dim_value()
    if not torch.is_tensor(minval) and not torch.is_tensor(maxval):
        if raw.is_floating_point():
            return raw.uniform_(minval, maxval)
        return raw.random_(minval, maxval)
    if raw.is_floating_point():
        return raw.uniform_() * (maxval - minval) + minval
    return raw.copy_(torch.randint(2**31, raw.shape, device=raw.device) % (maxval - minval) + minval)


def _normal(blank: Tensor, mean: Any = 0.0, stddev: Any = 1.0) -> Any:
    return blank.raw_tensor.normal_() * stddev + mean


def _truncated_normal(blank: Tensor, mean: Any = 0.0, stddev: Any = 1.0, minval: Any = None, maxval: Any = None) -> Any:
    """By the inverse distribution function."""
    low = -2.0 if minval is None else (minval - mean) / stddev
    high = 2.0 if maxval is None else (maxval - mean) / stddev
    low, high = (torch.erf(to_device(limit, blank.device) / math.sqrt(2)) for limit in (low, high))
    return (blank.raw_tensor.uniform_() * (high - low) + low).erfinv() * (stddev * math.sqrt(2)) + mean


_DISTRIBUTIONS = {
    "uniform": (_uniform, ("minval", "maxval")),
    "normal": (_normal, ("mean", "stddev")),
    "truncated_normal": (_truncated_normal, ("mean", "stddev", "minval", "maxval")),
}


def random_uniform(dims: Sequence[Dim], *, minval: Any = None, maxval: Any = None, **options: Any) -> Tensor:
    """Within [minval, maxval), by default [0, 1). The bounds may be Tensors. `options` are those of `zeros`."""
    return random(dims, distribution="uniform", minval=minval, maxval=maxval, **options)


def random_normal(dims: Sequence[Dim], *, mean: Any = 0.0, stddev: Any = 1.0, **options: Any) -> Tensor:
    """Gaussian. `mean` and `stddev` may be Tensors. `options` are those of `zeros`."""
    return random(dims, distribution="normal", mean=mean, stddev=stddev, **options)


def random_choice_with_replacement(dims: Sequence[Dim], *, probs: Tensor, axis: Dim) -> Tensor:
    """Indices over `dims`, each drawn in proportion to `probs` along `axis`, which becomes their sparse dim."""
    shared = tuple(probs.remaining_dims(axis))
    if without(shared, dims):
        raise UserError(f"The probabilities {probs} have dims that {list(dims)} lacks. List them there too.")
    own = without(dims, shared)
    weights = wrap(masked(probs, (axis,), 0), probs.dims).copy_compatible_to_dims_raw((*shared, axis))
    shape = (*weights.shape[:-1], *(dim.get_dim_value() for dim in own))
    if math.prod(shape):
        rows = weights.reshape(-1, weights.shape[-1])
        drawn = torch.multinomial(rows, math.prod(shape[len(shared) :]), replacement=True).reshape(shape)
    else:
        drawn = weights.new_zeros(shape, dtype=torch.int64)
    return wrap(drawn, shared + own, axis).copy_transpose(dims)
