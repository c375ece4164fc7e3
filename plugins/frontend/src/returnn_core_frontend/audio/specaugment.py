"""SpecAugment: zeroes random spans of frames and of features."""

from collections.abc import Sequence
from typing import Any

import torch

from returnn_core import Dim, Tensor
from returnn_core_frontend._context import get_run_ctx, is_training
from returnn_core_frontend._ops.common import aligned, expanded, like, wrap
from returnn_core_frontend._ops.creation import feature_axis
from returnn_core_frontend._switches import switch

__all__ = ["specaugment"]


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
    if only_on_train and not is_training():
        return x
    feature_dim = feature_axis(x, feature_dim, "specaugment")
    batch = tuple(x.remaining_dims((spatial_dim, feature_dim)))
    first, second, third = (int(not global_train_step_dependent or get_run_ctx().step >= step) for step in steps)
    lengths = expanded(spatial_dim.get_size_tensor(device="cpu"), batch, x).long()
    counted = (
        lengths
        if switch("rf_specaugment_num_masks_per_seq", num_masks_per_seq)
        else torch.full_like(lengths, spatial_dim.get_dim_value())
    )
    most = ((counted // num_spatial_mask_factor).clamp_min(2) * (first + second + 2 * third)).minimum(counted)
    features = torch.full_like(lengths, feature_dim.get_dim_value())
    plans = [
        (spatial_dim, lengths, counted.clamp_max(second + third), most, max_consecutive_spatial_dims),
        (
            feature_dim,
            features,
            second + third,
            2 * first + second + 2 * third,
            feature_dim.get_dim_value() // 5 if max_consecutive_feature_dims is None else max_consecutive_feature_dims,
        ),
    ]
    raw = x.raw_tensor
    for dim, sizes, fewest, most, widest in plans:
        if widest > 0 and raw.numel():
            spans = _random_spans(sizes, raw.shape[x.get_axis_from_description(dim)], fewest, most, widest)
            raw = raw.masked_fill(aligned(wrap(spans.to(raw.device), (*batch, dim)), x.dims), 0)
    return like(x, raw, x.dims)


def _random_spans(sizes: Any, length: int, fewest: Any, most: Any, widest: int) -> Any:
    """True inside the spans, which start at different positions below `sizes`. It is small, so drawn on the CPU."""
    counts = fewest + torch.randint(2**31, sizes.shape) % (most - fewest + 1)
    positions = torch.arange(length)
    keys = torch.rand(*sizes.shape, length).masked_fill(positions >= sizes[..., None], -1)
    starts = keys.topk(min(int(counts.max()), length)).indices
    widths = torch.randint(1, widest + 1, starts.shape) * (torch.arange(starts.shape[-1]) < counts[..., None])
    reach = torch.zeros(*sizes.shape, length, dtype=torch.int64).scatter_(-1, starts, starts + widths)
    return reach.cummax(-1).values > positions
