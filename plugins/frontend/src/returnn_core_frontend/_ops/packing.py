"""Keeping the positions that a mask names, and putting them back. The order is row-major in `dims`."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import to_device
from returnn_core_frontend._ops.common import expanded, like, own_dims, padded_size, sized_dim, union, without
from returnn_core_frontend._ops.creation import sequence_mask

__all__ = ["masked_scatter", "masked_select", "pack_padded", "pad_packed"]


def _rows(mask: Tensor, dims: tuple[Dim, ...], *others: Tensor) -> tuple[Any, tuple[Dim, ...]]:
    """The raw mask over (its other dims, `dims`), and those other dims. Only if there are any do lengths apply."""
    if mask.dtype != "bool":
        raise UserError(f"The mask {mask} is not boolean. Use a comparison, or cast it to 'bool'.")
    if without(mask.dims, dims) and any(dim.need_masking() for dim in dims):
        mask = mask & sequence_mask(dims, device=mask.raw_tensor.device)
    rest = without(mask.dims, dims)
    return expanded(mask, rest + dims, *others), rest


def _positions(mask: Any) -> Any:
    return mask.reshape(-1).nonzero().squeeze(1)


def _front_positions(counts: Any, width: int) -> Any:
    """The first `counts` positions of each row, in a flattened matrix of that width."""
    return _positions(torch.arange(width, device=counts.device) < counts[..., None])


def masked_select(
    tensor: Tensor, *, mask: Tensor, dims: Sequence[Dim], out_dim: Dim | None = None
) -> tuple[Tensor, Dim]:
    """One new dim takes the place of `dims`. It has a size for each position of the mask's other dims."""
    dims = tuple(dims)
    chosen, rest = _rows(mask, dims, tensor)
    features = without(tensor.dims, rest + dims)
    if not without(dims, tensor.dims):
        dims = own_dims(tensor, dims)
    raw = expanded(tensor, rest + dims + features, mask).flatten(0, chosen.ndim - 1)
    picked = raw.index_select(0, to_device(_positions(chosen), raw.device))
    counts = chosen.flatten(len(rest)).sum(-1) if rest else len(picked)
    out_dim = sized_dim(counts, rest, "packed", out_dim)
    if rest:
        width, shape = out_dim.get_dim_value(), chosen.shape[: len(rest)]
        blank = raw.new_zeros(math.prod(shape) * width, *raw.shape[1:])
        fronts = to_device(_front_positions(counts, width), raw.device)
        picked = blank.index_copy(0, fronts, picked).unflatten(0, (*shape, width))
    elif out_dim.dimension not in (None, len(picked)):
        raise UserError(f"The mask keeps {len(picked)} positions, which does not fit out_dim={out_dim}.")
    return like(tensor, picked, (*rest, out_dim, *features)), out_dim


def masked_scatter(
    source: Tensor, backup: Tensor | None = None, *, mask: Tensor, dims: Sequence[Dim], in_dim: Dim
) -> Tensor:
    """The inverse of `masked_select`. The other positions come from `backup`, or are zero."""
    dims = tuple(dims)
    backups = [] if backup is None else [backup]
    chosen, rest = _rows(mask, dims, *backups)
    features = without(union(source.remaining_dims(in_dim), *(tensor.dims for tensor in backups)), rest + dims)
    items = expanded(source, (*rest, in_dim, *features), mask, *backups, source).flatten(0, len(rest))
    places = to_device(_positions(chosen), items.device)
    if rest:
        fronts = _front_positions(chosen.flatten(len(rest)).sum(-1), padded_size(in_dim, source))
        items = items.index_select(0, to_device(fronts, items.device))
    elif len(items) < len(places):  # The source has no items for what the mask names in the padding.
        valid_only = mask & sequence_mask(dims, device=chosen.device)
        places = to_device(_positions(expanded(valid_only, dims, *backups)), items.device)
    if len(items) < len(places):
        raise UserError(f"The mask has {len(places)} positions to fill, but {source} has only {len(items)} items.")
    if backup is None:
        target = items.new_zeros(chosen.numel(), *items.shape[1:])
    else:
        target = expanded(backup, rest + dims + features, mask, source).flatten(0, chosen.ndim - 1).to(items.dtype)
    raw = target.index_copy(0, places, items[: len(places)]).unflatten(0, chosen.shape)
    return like(source, raw, rest + dims + features)


def pack_padded(
    source: Tensor, *, dims: Sequence[Dim], enforce_sorted: bool = False, out_dim: Dim | None = None
) -> tuple[Tensor, Dim]:
    """Drops the padding of `dims`."""
    if enforce_sorted:
        raise UserError("pack_padded does not support enforce_sorted. Leave it out: any order of lengths works.")
    # The mask is built where the sizes are, so that no GPU has to be waited for.
    return masked_select(source, mask=sequence_mask(dims, device="cpu"), dims=dims, out_dim=out_dim)


def pad_packed(source: Tensor, *, in_dim: Dim, dims: Sequence[Dim]) -> Tensor:
    """The inverse of `pack_padded`. The padding is zero."""
    return masked_scatter(source, mask=sequence_mask(dims, device="cpu"), dims=dims, in_dim=in_dim)
