"""Operations on label sequences."""

import torch

from returnn_core import Dim, Tensor
from returnn_core_frontend._context import torch_dtype
from returnn_core_frontend._ops.common import expanded, union, wrap
from returnn_core_frontend._ops.creation import cast, feature_axis, sequence_mask
from returnn_core_frontend._ops.joining import shift_right
from returnn_core_frontend._ops.losses import checked_blank
from returnn_core_frontend._ops.packing import masked_select
from returnn_core_frontend._ops.reductions import reduce_argmax

__all__ = ["ctc_greedy_decode", "edit_distance"]


def ctc_greedy_decode(
    logits: Tensor,
    *,
    in_spatial_dim: Dim,
    blank_index: int,
    out_spatial_dim: Dim | None = None,
    target_dim: Dim | None = None,
    wb_target_dim: Dim | None = None,
) -> tuple[Tensor, Dim]:
    """The best label of each frame, without repeats and blanks. `wb_target_dim` is the class axis, with blank."""
    classes = feature_axis(logits, wb_target_dim, "ctc_greedy_decode")
    best = cast(reduce_argmax(logits, axis=classes), "int32")
    blank_index = checked_blank(blank_index, classes)
    is_new = (best != shift_right(best, axis=in_spatial_dim, pad_value=blank_index)) & (best != blank_index)
    keep = is_new & sequence_mask(in_spatial_dim, device=best.raw_tensor.device)
    labels, out_dim = masked_select(best, mask=keep, dims=[in_spatial_dim], out_dim=out_spatial_dim)
    labels.sparse_dim = target_dim or classes
    return labels, out_dim


def edit_distance(a: Tensor, a_spatial_dim: Dim, b: Tensor, b_spatial_dim: Dim, *, dtype: str = "int32") -> Tensor:
    """The Levenshtein distance of each pair of sequences."""
    batch = union(a.remaining_dims(a_spatial_dim), b.remaining_dims(b_spatial_dim))
    first, second = expanded(a, (a_spatial_dim, *batch), b), expanded(b, (*batch, b_spatial_dim), a)
    first_sizes, second_sizes = (
        expanded(dim.get_size_tensor(), batch, a, b).to(first.device)[..., None].long()
        for dim in (a_spatial_dim, b_spatial_dim)
    )
    steps = torch.arange(second.shape[-1] + 1, device=first.device)
    row = steps.expand(*second.shape[:-1], -1)
    for position, label in enumerate(first):
        substituted = row[..., :-1] + (second != label[..., None])
        best = torch.cat([row[..., :1] + 1, torch.minimum(row[..., 1:] + 1, substituted)], -1)
        inserted = (best - steps).cummin(-1).values + steps  # Any number of insertions, in one pass.
        row = torch.where(position < first_sizes, inserted, row)
    return wrap(row.gather(-1, second_sizes).squeeze(-1).to(torch_dtype(dtype)), batch)
