"""Accumulating items at the positions that indices name."""

import math
from typing import Any

import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import to_device
from returnn_core_frontend._context import get_default_float_dtype
from returnn_core_frontend._ops.common import (
    Axes,
    as_dims,
    as_number,
    choose,
    expanded,
    extreme,
    like,
    union,
    valid,
    without,
    wrap,
)
from returnn_core_frontend._ops.creation import cast
from returnn_core_frontend._ops.shapes import split_dims
from returnn_core_frontend._switches import switch

__all__ = ["scatter", "scatter_argmax", "scatter_logmeanexp", "scatter_logsumexp", "scatter_mean"]

# What a position without items gets by default.
_EMPTY = {
    "sum": 0,
    "mean": 0,
    "max": -math.inf,
    "min": math.inf,
    "logsumexp": -math.inf,
    "logmeanexp": -math.inf,
    "argmax": -1,
}


def scatter(
    source: Tensor,
    *,
    indices: Tensor,
    indices_dim: Axes,
    mode: str = "sum",
    fill_value: Any = None,
    out_dim: Axes | None = None,
    use_mask: bool | None = None,
) -> Tensor:
    """Accumulates the items along `indices_dim` at the positions that `indices` names. The rest get `fill_value`.

    `mode` is "sum", "mean", "max", "min", "logsumexp", "logmeanexp" or "argmax". `out_dim` defaults to the sparse
    dim of the indices; if it is a list of dims, they count row-major over these.
    """
    out_dim = out_dim or indices.sparse_dim
    dims = as_dims(indices_dim)
    if out_dim is None:
        raise UserError(f"scatter needs out_dim, as the indices {indices} have no sparse dim.")
    if not isinstance(out_dim, Dim):
        flat = Dim(math.prod(dim.get_dim_value() for dim in out_dim), name="flat")
        options: dict[str, Any] = {"mode": mode, "fill_value": fill_value, "use_mask": use_mask, "out_dim": flat}
        return split_dims(scatter(source, indices=indices, indices_dim=dims, **options), axis=flat, dims=out_dim)
    if mode == "mean" and not source.raw_tensor.is_floating_point():
        source = cast(source, get_default_float_dtype())
    rest = without(union(source.dims, indices.dims), dims)
    values = wrap(expanded(source, rest + dims, indices), rest + dims)
    index = to_device(expanded(indices, rest + dims, source), values.device).long()
    empty = _empty_value(mode, fill_value, values.raw_tensor)
    if use_mask is None and mode in ("logsumexp", "logmeanexp", "argmax"):
        use_mask = True
    elif use_mask and mode == "mean":  # As in RETURNN, only the config key or the behaviour version turns it on.
        use_mask = None
    mask = valid(values, dims) if switch("rf_use_mask", use_mask) else None
    items = _Items(values.raw_tensor, index, mask, len(rest), out_dim.get_dim_value())
    raw = items.accumulate(mode, empty)[..., :-1]
    if mode == "argmax":
        result = wrap(raw.to(indices.raw_tensor.dtype), (*rest, out_dim), math.prod(dims[1:], start=dims[0]))
    else:
        result = like(source, raw, (*rest, out_dim))
    features = without(rest, indices.dims)  # They stay last, where code that reads the raw tensor expects them.
    return result.copy_transpose([*without(rest, features), out_dim, *features])


def _empty_value(mode: str, fill_value: Any, raw: Any) -> Any:
    empty = choose("scatter mode", mode, _EMPTY)
    if fill_value is not None and mode == "logmeanexp" and as_number(fill_value, "fill_value") != empty:
        raise UserError("The scatter mode 'logmeanexp' gives -inf where there is no item. Leave out fill_value.")
    if fill_value is not None:
        return as_number(fill_value, "fill_value")
    if math.isinf(empty) and not raw.is_floating_point():
        return extreme(raw, lowest=empty < 0)
    return empty


class _Items:
    """Raw values and their target positions along the last axis. A spare position after the last takes the padding."""

    def __init__(self, values: Any, index: Any, mask: Any, batch_axes: int, size: int) -> None:
        self.values = values.flatten(batch_axes)
        self.index = self.index_with_padding = index.flatten(batch_axes)
        self.is_padding = None
        self.shape = (*self.values.shape[:-1], size + 1)
        if mask is not None:
            self.is_padding = ~mask.expand(values.shape).flatten(batch_axes)
            self.values = self.values.masked_fill(self.is_padding, 0)
            # Older behaviour versions send the padding to whatever position its index names.
            if switch("rf_scatter_use_fixed_masking"):
                self.index_with_padding = self.index.masked_fill(self.is_padding, size)
            else:
                self.index_with_padding = self.index.where(~self.is_padding, self.index.clamp(0, size))
            self.index = self.index.masked_fill(self.is_padding, size)

    def accumulate(self, mode: str, empty: Any) -> Any:
        if mode == "argmax":
            return self._argmax(empty)
        if mode == "logsumexp":
            return self._logsumexp(empty)
        if mode == "logmeanexp":
            counts = self._reduce("sum", torch.ones_like(self.index), self.index_with_padding, 1)
            return self._logsumexp(empty, counts)
        values = self.values if self.is_padding is None else self.values.masked_fill(self.is_padding, empty)
        reduction = {"max": "amax", "min": "amin"}.get(mode, mode)
        return self._reduce(reduction, values, self.index_with_padding, empty)

    def _reduce(self, reduction: str, values: Any, index: Any, empty: Any) -> Any:
        return values.new_full(self.shape, empty).scatter_reduce(-1, index, values, reduction, include_self=False)

    def _logsumexp(self, empty: Any, counts: Any = 1) -> Any:
        peak = self._reduce("amax", self.values.detach(), self.index, 0).nan_to_num(neginf=0.0)
        total = self._reduce("sum", (self.values - peak.gather(-1, self.index)).exp(), self.index, 0) / counts
        return torch.where(total > 0, total.clamp_min(torch.finfo(total.dtype).tiny).log() + peak, empty)

    def _argmax(self, empty: Any) -> Any:
        length = self.values.shape[-1]
        is_peak = self.values == self._reduce("amax", self.values, self.index, 0).gather(-1, self.index)
        places = torch.where(is_peak, torch.arange(length, device=self.index.device), length)
        first = self._reduce("amin", places, self.index, length)
        return first.where(first < length, empty)


def scatter_mean(source: Tensor, *, indices: Tensor, indices_dim: Axes, **options: Any) -> Tensor:
    """`scatter` with the mode "mean"."""
    return scatter(source, indices=indices, indices_dim=indices_dim, mode="mean", **options)


def scatter_logsumexp(source: Tensor, *, indices: Tensor, indices_dim: Axes, **options: Any) -> Tensor:
    """`scatter` with the mode "logsumexp"."""
    return scatter(source, indices=indices, indices_dim=indices_dim, mode="logsumexp", **options)


def scatter_logmeanexp(source: Tensor, *, indices: Tensor, indices_dim: Axes, **options: Any) -> Tensor:
    """`scatter` with the mode "logmeanexp". Before behaviour version 25, the count includes padded positions."""
    return scatter(source, indices=indices, indices_dim=indices_dim, mode="logmeanexp", **options)


def scatter_argmax(
    source: Tensor, *, indices: Tensor, indices_dim: Axes, invalid_idx: int | None = -1, out_dim: Axes | None = None
) -> Tensor:
    """For each target, the first place along `indices_dim` of the largest item sent there; else `invalid_idx`."""
    return scatter(
        source, indices=indices, indices_dim=indices_dim, mode="argmax", fill_value=invalid_idx, out_dim=out_dim
    )
