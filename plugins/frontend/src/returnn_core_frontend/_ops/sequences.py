"""Operations on label sequences."""

from typing import NamedTuple

import torch

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import log, to_device
from returnn_core_frontend._context import torch_dtype
from returnn_core_frontend._ops.common import adopt, expanded, lacks_sizes, sized_dim, union, wrap
from returnn_core_frontend._ops.creation import cast, feature_axis, sequence_mask
from returnn_core_frontend._ops.ctc import checked_blank
from returnn_core_frontend._ops.joining import shift_right
from returnn_core_frontend._ops.packing import masked_select
from returnn_core_frontend._ops.reductions import cumsum, reduce_argmax, reduce_sum
from returnn_core_frontend._ops.scattering import scatter

__all__ = [
    "ctc_durations_from_path",
    "ctc_greedy_decode",
    "ctc_no_label_loop_blank_durations_from_path",
    "edit_distance",
]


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


def ctc_durations_from_path(
    *,
    path: Tensor,
    path_spatial_dim: Dim,
    blank_index: int,
    targets_spatial_dim: Dim | None = None,
    out_spatial_dim: Dim | None = None,
    check_dims: bool = True,
    stop_on_failed_check: bool = True,
) -> tuple[Tensor, Dim]:
    """The frames of the blanks before the first label, of that label, of the blanks after it, and so on.

    A run of equal labels is one label. N labels give 2N + 1 counts, whose dim is returned too.
    """
    is_label = _is_label(path, path_spatial_dim, blank_index)
    starts = cast(is_label & (path != shift_right(path, axis=path_spatial_dim, pad_value=-1)), "int32")
    check = _LengthCheck(check_dims, stop_on_failed_check)
    labels = check.dim(targets_spatial_dim, _counted(starts, path_spatial_dim))
    out_dim = check.dim(out_spatial_dim, labels * 2 + 1)
    slots = cumsum(starts, spatial_dim=path_spatial_dim) * 2 - cast(is_label, "int32")
    return _frames_per_slot(sequence_mask(path_spatial_dim, device=path.device), slots, path_spatial_dim, out_dim)


def ctc_no_label_loop_blank_durations_from_path(
    *,
    path: Tensor,
    path_spatial_dim: Dim,
    blank_index: int,
    targets_spatial_dim: Dim | None = None,
    out_spatial_dim: Dim | None = None,
    check_dims: bool = True,
    stop_on_failed_check: bool = True,
) -> tuple[Tensor, Dim]:
    """The N + 1 counts of blanks before, between and after the N other frames, and their dim."""
    is_label = _is_label(path, path_spatial_dim, blank_index)
    starts = cast(is_label, "int32")
    check = _LengthCheck(check_dims, stop_on_failed_check)
    labels = check.dim(targets_spatial_dim, _counted(starts, path_spatial_dim))
    out_dim = check.dim(out_spatial_dim, labels + 1)
    is_blank = ~is_label & sequence_mask(path_spatial_dim, device=path.device)
    return _frames_per_slot(is_blank, cumsum(starts, spatial_dim=path_spatial_dim), path_spatial_dim, out_dim)


def _is_label(path: Tensor, time: Dim, blank_index: int) -> Tensor:
    if path.sparse_dim is not None and blank_index < 0:
        blank_index = checked_blank(blank_index, path.sparse_dim)
    result: Tensor = (path != blank_index) & sequence_mask(time, device=path.device)
    return result


def _counted(flags: Tensor, time: Dim) -> Dim:
    counts = reduce_sum(flags, axis=time)
    return sized_dim(counts.raw_tensor, counts.dims, "labels")


def _frames_per_slot(counted: Tensor, slots: Tensor, time: Dim, out_dim: Dim) -> tuple[Tensor, Dim]:
    inside = wrap(slots.raw_tensor.clamp(0, out_dim.get_dim_value()), slots.dims)  # Given sizes may be too small.
    return scatter(cast(counted, "int32"), indices=inside, indices_dim=time, out_dim=out_dim), out_dim


class _LengthCheck(NamedTuple):
    is_on: bool
    stops: bool

    def dim(self, given: Dim | None, found: Dim) -> Dim:
        """The caller's dim, whose sizes have to be those found in the path."""
        if given is not None and self.is_on and not lacks_sizes(given):
            wanted, sizes = given.get_size_tensor(device="cpu"), found.get_size_tensor(device="cpu")
            if (wanted != sizes).raw_tensor.any():
                message = (
                    f"{given} has the sizes {wanted.raw_tensor.tolist()}, but the path gives "
                    f"{sizes.raw_tensor.tolist()}. Check blank_index, or leave that dim out."
                )
                if self.stops:
                    raise UserError(message)
                log.warning("%s", message)
        return adopt(given, found)


def edit_distance(a: Tensor, a_spatial_dim: Dim, b: Tensor, b_spatial_dim: Dim, *, dtype: str = "int32") -> Tensor:
    """The Levenshtein distance of each pair of sequences."""
    batch = union(a.remaining_dims(a_spatial_dim), b.remaining_dims(b_spatial_dim))
    first, second = expanded(a, (a_spatial_dim, *batch), b), expanded(b, (*batch, b_spatial_dim), a)
    first_sizes, second_sizes = (
        to_device(expanded(dim.get_size_tensor(), batch, a, b), first.device)[..., None].long()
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
