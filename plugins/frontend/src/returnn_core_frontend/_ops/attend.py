"""Scaled dot-product attention over named dims, mapped to the four axes that torch's kernels want."""

import math
import weakref
from typing import Any

import torch
import torch.nn.functional as F

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._context import is_training
from returnn_core_frontend._ops import regularisation
from returnn_core_frontend._ops.common import (
    aligned,
    expanded,
    has_own_lengths,
    like,
    masked,
    replaced,
    without,
    wrap,
)

_key_dims: weakref.WeakKeyDictionary[Dim, Dim] = weakref.WeakKeyDictionary()


def as_keys(axis: Dim, *tensors: Tensor) -> tuple[Any, ...]:
    """The tensors with `axis` renamed, then the new dim. That is the same in each layer, so its mask is made once."""
    dim = _key_dims.get(axis)
    if dim is None:
        dim = _key_dims[axis] = Dim(axis.dimension, name=f"{axis.name}:keys")
    dim.dyn_size_ext, dim.capacity = axis.dyn_size_ext, axis.capacity
    return *(replaced(x, x.raw_tensor, x.get_axis_from_description(axis), dim) for x in tensors), dim


def zero_padding(x: Tensor, axis: Dim) -> Tensor:
    """A weight of zero would not cancel a NaN in the padding of keys or values."""
    if not has_own_lengths(x, axis):
        return x
    return like(x, masked(x, (axis,), 0), x.dims)


def attend(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    key_dim: Dim,
    axis: Dim,
    *,
    dropout: float,
    broadcast: bool,
    bias: Tensor | None = None,
    allowed: Tensor | None = None,
    causal: bool = False,
) -> Tensor:
    """`bias` is added to the scaled scores. `allowed` replaces the mask of `axis`; so does `causal`."""
    if key_dim not in query.dims or key_dim not in keys.dims or axis not in keys.dims or axis not in values.dims:
        raise UserError(f"Attention over {axis} with the key dim {key_dim} does not fit {query}, {keys} and {values}.")
    batch = _batch_dims(query, keys, values, (axis, key_dim))
    rows = without(query.dims, (*batch, key_dim))
    columns = without(values.dims, (*batch, axis))
    q = expanded(query, (*batch, *rows, key_dim), keys, values)
    k = expanded(keys, (*batch, axis, key_dim), values)
    v = expanded(values, (*batch, axis, *columns), keys)
    count, length = len(batch), k.shape[-2]
    outer, row_shape, column_shape = q.shape[:count], q.shape[count:-1], v.shape[count + 1 :]
    heads = (math.prod(outer[:-1]), outer[-1]) if outer else (1, 1)
    needs_reshaping = (count, len(rows), len(columns)) != (2, 1, 1)

    def over_scores(x: Tensor | None) -> Any:
        if x is None:
            return None
        raw = aligned(x, (*batch, *rows, axis))
        if not needs_reshaping:
            return raw
        inner = row_shape if any(dim in x.dims for dim in rows) else raw.shape[count:-1]
        if count == 2:  # The batch axes stay as they are, and may broadcast.
            return raw.expand(-1, -1, *inner, length).reshape(*raw.shape[:2], math.prod(inner), length)
        return raw.expand(*outer, *inner, length).reshape(*heads, math.prod(inner), length)

    if allowed is None and not causal and axis.need_masking():
        allowed = axis.get_mask(device=q.device, length=length)
    if not is_training(regularisation.dropout):
        dropout = 0.0
    if needs_reshaping:
        q = q.reshape(*heads, math.prod(row_shape), q.shape[-1])
        k = k.reshape(*heads, length, k.shape[-1])
        v = v.reshape(*heads, length, math.prod(column_shape))
    out = _kernel(q, k, v, over_scores(bias), over_scores(allowed), causal, dropout, broadcast)
    if needs_reshaping:
        out = out.reshape((*outer, *row_shape, *column_shape))
    dims = (*batch, *rows, *columns)
    return wrap(out, dims, None, values.feature_dim if values.feature_dim in dims else None)


def _batch_dims(query: Tensor, keys: Tensor, values: Tensor, own: tuple[Dim, Dim]) -> tuple[Dim, ...]:
    """Those that the query shares with the keys or values, in its order, and then the other ones of the keys."""
    shared = [dim for dim in query.dims if dim in keys.dims or dim in values.dims]
    return without(shared + [dim for dim in keys.dims if dim not in shared], own)


def _kernel(q: Any, k: Any, v: Any, bias: Any, allowed: Any, causal: bool, dropout: float, broadcast: bool) -> Any:
    # On the CPU, torch's fused kernel has no dropout and no gradient for a bias, and its fallback is slower than this.
    if not (dropout and broadcast) and not (q.is_cpu and (dropout or bias is not None)):
        if bias is not None and allowed is not None:
            bias = bias.masked_fill(~allowed, -math.inf)
        if bias is not None:
            allowed = bias.to(q.dtype)
        if not q.dtype == k.dtype == v.dtype:
            k, v = k.to(q.dtype), v.to(q.dtype)
        return F.scaled_dot_product_attention(q, k, v, allowed, dropout, causal)
    scores = (q * q.shape[-1] ** -0.5) @ k.transpose(-1, -2)
    if bias is not None:
        scores += bias
    if causal:
        allowed = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).tril()
    if allowed is not None:
        scores += torch.zeros_like(allowed, dtype=scores.dtype).masked_fill_(
            ~allowed, torch.finfo(scores.dtype).min / 2
        )
    weights = scores.softmax(-1)
    if dropout:
        weights = regularisation.drop(weights, dropout, weights.shape[-1:] if broadcast else weights.shape)
    return weights @ v
