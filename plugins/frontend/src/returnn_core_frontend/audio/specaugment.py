"""SpecAugment: zeroes random spans of frames and of features."""

from collections.abc import Sequence
from typing import Any

import torch

from returnn_core import Dim, Tensor
from returnn_core.kit import to_device
from returnn_core_frontend._context import get_run_ctx, is_training
from returnn_core_frontend._ops.common import Axes, aligned, as_dims, as_number, expanded, padded_size, wrap
from returnn_core_frontend._ops.creation import convert_to_tensor, feature_axis
from returnn_core_frontend._ops.elementwise import where
from returnn_core_frontend._switches import switch

__all__ = ["random_mask", "specaugment"]


def specaugment(
    x: Tensor,
    *,
    spatial_dim: Dim,
    feature_dim: Dim | None = None,
    global_train_step_dependent: bool = True,
    only_on_train: bool = True,
    max_consecutive_spatial_dims: int = 20,
    max_consecutive_feature_dims: int | None = None,
    num_spatial_mask_factor: int = 100,
    num_masks_per_seq: bool | None = None,
    steps: Sequence[int] = (0, 1000, 2000),
) -> Tensor:
    """The number of spans grows each time the global step reaches an entry of `steps`."""
    if only_on_train and not is_training(specaugment):
        return x
    feature_dim = feature_axis(x, feature_dim, "specaugment")
    batch = tuple(x.remaining_dims((spatial_dim, feature_dim)))
    first, second, third = (int(not global_train_step_dependent or get_run_ctx().step >= step) for step in steps)
    lengths = expanded(spatial_dim.get_size_tensor(device="cpu"), batch, x).long()
    counted = lengths
    if not switch("rf_specaugment_num_masks_per_seq", num_masks_per_seq):
        counted = torch.full_like(lengths, spatial_dim.get_dim_value())
    most = ((counted // num_spatial_mask_factor).clamp_min(2) * (first + second + 2 * third)).minimum(counted)
    if max_consecutive_feature_dims is None:
        max_consecutive_feature_dims = feature_dim.get_dim_value() // 5
    x = random_mask(
        x,
        mask_axis=spatial_dim,
        broadcast_axis=feature_dim,
        min_num=wrap(counted.clamp_max(second + third), batch),
        max_num=wrap(most, batch),
        max_dims=max_consecutive_spatial_dims,
    )
    return random_mask(
        x,
        mask_axis=feature_dim,
        broadcast_axis=spatial_dim,
        min_num=second + third,
        max_num=2 * first + second + 2 * third,
        max_dims=max_consecutive_feature_dims,
    )


def random_mask(
    x: Tensor,
    *,
    mask_axis: Dim,
    broadcast_axis: Axes,
    min_num: int | Tensor,
    max_num: int | Tensor,
    max_dims: int | Tensor,
    mask_value: float | Tensor = 0.0,
) -> Tensor:
    """Overwrites from `min_num` to `max_num` spans of 1 to `max_dims` positions, the same along `broadcast_axis`."""
    widest = as_number(max_dims, "max_dims")
    if widest <= 0 or not x.raw_tensor.numel():
        return x
    batch = tuple(x.remaining_dims((mask_axis, *as_dims(broadcast_axis))))
    sizes = expanded(mask_axis.get_size_tensor(device="cpu"), batch, x).long()
    fewest, most = (aligned(convert_to_tensor(count, device="cpu"), batch) for count in (min_num, max_num))
    spans = _random_spans(sizes, padded_size(mask_axis, x), fewest, most, widest)
    return where(wrap(to_device(~spans, x.device), (*batch, mask_axis)), x, mask_value)


def _random_spans(sizes: Any, length: int, fewest: Any, most: Any, widest: int) -> Any:
    """True inside the spans, which start at different positions below `sizes`. It is small, so drawn on the CPU."""
    counts = fewest + torch.randint(2**31, sizes.shape) % (most - fewest + 1)
    positions = torch.arange(length)
    keys = torch.rand(*sizes.shape, length).masked_fill(positions >= sizes[..., None], -1)
    starts = keys.topk(min(int(counts.max()), length)).indices
    widths = torch.randint(1, widest + 1, starts.shape) * (torch.arange(starts.shape[-1]) < counts[..., None])
    reach = torch.zeros(*sizes.shape, length, dtype=torch.int64).scatter_(-1, starts, starts + widths)
    return reach.cummax(-1).values > positions
