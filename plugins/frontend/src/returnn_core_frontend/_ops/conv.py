"""Operations on sliding windows: convolution, pooling, `window` and the short-time Fourier transform."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import behavior_version
from returnn_core_frontend._ops.common import (
    Axes,
    adopt,
    as_dims,
    as_number,
    choose,
    expanded,
    like,
    masked,
    raw_or_none,
    replaced,
    wrap,
)
from returnn_core_frontend._ops.shapes import pad_axis
from returnn_core_frontend._switches import switch

__all__ = ["conv", "make_conv_out_spatial_dims", "max_pool", "max_pool1d", "pool", "pool1d", "pool2d", "stft", "window"]

Sizes = int | Dim | Sequence[int | Dim] | None


def per_axis(value: Sizes, count: int, default: int = 1) -> list[int]:
    if value is None:
        return [default] * count
    items = value if isinstance(value, Sequence) else [value] * count
    if len(items) != count:
        raise UserError(f"{value!r} does not have one entry for each of the {count} spatial dims.")
    return [item.get_dim_value() if isinstance(item, Dim) else item for item in items]


def make_conv_out_spatial_dims(
    in_spatial_dims: Sequence[Dim], *, filter_size: Sizes, padding: Any, strides: Sizes = 1, dilation_rate: Sizes = 1
) -> list[Dim]:
    """The dims that a convolution or pooling with these options gives."""
    count = len(in_spatial_dims)
    if isinstance(padding, str):
        padding = choose("padding", padding.lower(), {"same": None, "valid": 0})
    steps = per_axis(strides, count)
    if padding is None:
        return [dim.ceildiv_right(step) for dim, step in zip(in_spatial_dims, steps, strict=True)]
    axes = zip(
        in_spatial_dims,
        per_axis(filter_size, count),
        per_axis(dilation_rate, count),
        per_axis(padding, count),
        steps,
        strict=True,
    )
    return [_shortened(dim, (size - 1) * gap - 2 * side).ceildiv_right(step) for dim, size, gap, side, step in axes]


def _shortened(dim: Dim, amount: int) -> Dim:
    """Takes off the left padding that the dim has, or else half, so that padding and a valid window cancel."""
    if amount <= 0:
        return dim - amount
    first = dim
    while first.derived_from_op and first.derived_from_op.kind == "add":
        first = first.derived_from_op.inputs[0]
    left = amount // 2
    if first.derived_from_op and first.derived_from_op.kind == "constant" and first.get_dim_value() > 0:
        left = min(first.get_dim_value(), amount)
    elif (dim - amount).derived_from_op is None:  # It was padded on the right alone.
        left = 0
    return dim.sub_left(left).sub_right(amount - left)


class _Windows(NamedTuple):
    """How windows slide over the last axes of a raw tensor."""

    sizes: list[int]
    strides: list[int]
    dilations: list[int]

    def pad(self, raw: Any, padding: Any, value: float) -> tuple[Any, list[int]]:
        """The tensor and the symmetric padding that is left to the kernel, which saves a copy."""
        count = len(self.sizes)
        if not isinstance(padding, str):
            return raw, per_axis(padding, count)
        if padding.lower() == "valid":
            return raw, [0] * count
        totals = [(size - 1) * gap for size, gap in zip(self.sizes, self.dilations, strict=True)]
        if max(self.strides) > 1 and not switch("rf_use_consistent_same_padding"):
            axes = zip(totals, raw.shape[-count:], self.strides, strict=True)
            totals = [total - (length - 1) % stride for total, length, stride in axes]
        if all(isinstance(total, int) and total % 2 == 0 and total >= 0 for total in totals):  # Not if traced.
            return raw, [total // 2 for total in totals]
        sides = [side for total in reversed(totals) for side in (total // 2, total - total // 2)]
        return F.pad(raw, sides, value=value), [0] * count

    def average(self, raw: Any, padding: Any) -> Any:
        if max(self.dilations) > 1:
            raise UserError("Average pooling does not support dilation_rate. Leave it at 1.")
        raw, sides = self.pad(raw, padding, 0)
        kernel = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[len(self.sizes) - 1]
        return kernel(raw, self.sizes, self.strides, sides, count_include_pad=False)

    def out_dims(self, dims: Sequence[Dim], padding: Any, wanted: Sequence[Dim | None] | None) -> list[Dim]:
        computed = make_conv_out_spatial_dims(
            dims, filter_size=self.sizes, padding=padding, strides=self.strides, dilation_rate=self.dilations
        )
        if wanted:
            return [adopt(own, dim) for own, dim in zip(wanted, computed, strict=True)]
        return computed


def conv(
    source: Tensor,
    *,
    in_dim: Dim,
    out_dim: Dim,
    in_spatial_dims: Sequence[Dim],
    out_spatial_dims: Sequence[Dim | None] | None = None,
    filter: Tensor,
    filter_size: Sequence[Dim],
    padding: Any,
    strides: Sizes = None,
    dilation_rate: Sizes = None,
    groups: int | None = None,
    bias: Tensor | None = None,
    use_mask: bool | None = None,
) -> tuple[Tensor, list[Dim]]:
    """The filter has the dims [out, in / groups, *filter_size]."""
    spatial, count = tuple(in_spatial_dims), len(in_spatial_dims)
    windows = _Windows(per_axis(filter_size, count), per_axis(strides, count), per_axis(dilation_rate, count))
    out_dims, batch = windows.out_dims(spatial, padding, out_spatial_dims), source.remaining_dims((in_dim, *spatial))
    if switch("rf_use_mask", use_mask):
        source = like(source, masked(source, spatial, 0), source.dims)
    raw = source.copy_compatible_to_dims_raw((*batch, in_dim, *spatial))
    batch_shape = raw.shape[: len(batch)]
    raw, sides = windows.pad(raw.reshape(math.prod(batch_shape), *raw.shape[len(batch) :]), padding, 0)
    (filter_in_dim,) = [dim for dim in filter.remaining_dims(filter_size) if dim is not out_dim][-1:] or [out_dim]
    weight = filter.copy_compatible_to_dims_raw((out_dim, filter_in_dim, *filter_size))
    kernel = (F.conv1d, F.conv2d, F.conv3d)[count - 1]
    raw = kernel(raw, weight, raw_or_none(bias), windows.strides, sides, windows.dilations, groups or 1)
    return wrap(raw.reshape(*batch_shape, *raw.shape[1:]), (*batch, out_dim, *out_dims), None, out_dim), out_dims


def pool(
    source: Tensor,
    *,
    mode: str,
    pool_size: Sizes,
    padding: Any = "valid",
    dilation_rate: Sizes = 1,
    strides: Sizes = None,
    in_spatial_dims: Axes,
    out_spatial_dims: Any = None,
    use_mask: bool | None = None,
) -> tuple[Tensor, list[Dim]]:
    """`mode` is "max" or "avg". The strides default to the pool size."""
    spatial, neutral = as_dims(in_spatial_dims), choose("pooling mode", mode, {"max": -math.inf, "avg": 0.0})
    count, rest = len(spatial), source.remaining_dims(spatial)
    windows = _Windows(
        per_axis(pool_size, count), per_axis(strides or pool_size, count), per_axis(dilation_rate, count)
    )
    out_dims = windows.out_dims(spatial, padding, out_spatial_dims and as_dims(out_spatial_dims))
    use_mask = switch("rf_use_mask", use_mask)
    if use_mask:
        source = like(source, masked(source, spatial, neutral), source.dims)
    raw = source.copy_compatible_to_dims_raw((*rest, *spatial))
    shape = raw.shape[: len(rest)]
    if len(rest) != 2:
        raw = raw.reshape(math.prod(shape), 1, *raw.shape[len(rest) :])
    if mode == "max":
        raw, sides = windows.pad(raw, padding, neutral)
        kernel = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[count - 1]
        raw = kernel(raw, windows.sizes, windows.strides, sides, windows.dilations)
    elif switch("rf_use_consistent_same_padding"):
        raw = windows.average(raw, padding)
    else:  # Older behaviour versions do not count uneven padding either.
        raw = windows.average(raw, padding) / windows.average(torch.ones_like(raw[:1, :1]), padding)
    result = like(source, raw.reshape(*shape, *raw.shape[2:]), (*rest, *out_dims))
    if use_mask and mode == "max":
        result = result.copy_masked(0, dims=out_dims)
    return result, out_dims


def pool1d(
    source: Tensor, *, in_spatial_dim: Dim, out_spatial_dim: Dim | None = None, **options: Any
) -> tuple[Tensor, Dim]:
    """`pool` along one dim."""
    result, (dim,) = pool(source, in_spatial_dims=in_spatial_dim, out_spatial_dims=out_spatial_dim, **options)
    return result, dim


def pool2d(source: Tensor, **options: Any) -> tuple[Tensor, list[Dim]]:
    """`pool` along two dims."""
    return pool(source, **options)


def max_pool(source: Tensor, **options: Any) -> tuple[Tensor, list[Dim]]:
    """`pool` with the mode "max"."""
    return pool(source, mode="max", **options)


def max_pool1d(source: Tensor, **options: Any) -> tuple[Tensor, Dim]:
    """`pool1d` with the mode "max"."""
    return pool1d(source, mode="max", **options)


def _frames(raw: Any, axis: int, size: int, step: int, count: int) -> Any:
    """`count` frames along the axis, with their content in a new last axis."""
    missing = max(count - 1, 0) * step + size - raw.shape[axis]
    return pad_axis(raw, axis, 0, max(missing, 0)).unfold(axis, size, step).narrow(axis, 0, count)


def window(
    source: Tensor,
    *,
    spatial_dim: Dim,
    window_dim: Dim,
    window_right: Any = None,
    window_left: Any = None,
    padding: str = "same",
    pad_value: Any = None,
    stride: int = 1,
    out_spatial_dim: Dim | None = None,
    use_mask: bool | None = None,
) -> tuple[Tensor, Dim]:
    """For each frame the ones around it, along `window_dim`. By default an odd one out is on the right."""
    place, size = source.get_axis_from_description(spatial_dim), window_dim.get_dim_value()
    (dim,) = make_conv_out_spatial_dims([spatial_dim], filter_size=size, padding=padding, strides=stride)
    out_dim, raw = adopt(out_spatial_dim, dim), source.raw_tensor
    pad_value = as_number(pad_value, "pad_value")
    if switch("rf_use_mask", use_mask):
        raw = masked(source, (spatial_dim,), pad_value or 0)
    if padding.lower() == "same":
        (right,) = per_axis(window_right, 1, default=size // 2)
        (left,) = per_axis(window_left, 1, default=size - 1 - right)
        if window_right is not None and left + right + 1 != size:
            raise UserError(f"window_left={left}, window_right={right} and the frame do not add up to {window_dim}.")
        if left < size - 1 and behavior_version() >= 21:  # As in `pad`, the right side follows each sequence's end.
            raw = masked(source, (spatial_dim,), pad_value or 0)
        raw = pad_axis(raw, place, left, size - 1 - left, pad_value or 0)
    raw = _frames(raw, place, size, stride, out_dim.get_dim_value()).movedim(-1, place + 1)
    frames = replaced(source, raw, place, out_dim, window_dim)
    if stride > 1:
        return frames, out_dim
    # RETURNN's order: the window and then the frames, both before the features.
    if source.feature_dim_axis is not None:
        place = min(place, source.feature_dim_axis)
    rest = source.remaining_dims(spatial_dim)
    return frames.copy_transpose([*rest[:place], window_dim, out_dim, *rest[place:]]), out_dim


def stft(
    x: Tensor,
    *,
    in_spatial_dim: Dim,
    frame_step: int,
    frame_length: int,
    fft_length: int | None = None,
    window_use_frame_length: bool = True,
    align_window_left: bool = True,
    window_enforce_even: bool = True,
    out_spatial_dim: Dim | None = None,
    out_dim: Dim | None = None,
    use_mask: bool | None = None,
) -> tuple[Tensor, Dim, Dim]:
    """The complex spectrum, the frame dim and the bin dim. Frames are not centred and have a periodic Hann window."""
    fft_length = fft_length or frame_length
    span = frame_length if window_use_frame_length else max(fft_length, frame_length)
    (dim,) = make_conv_out_spatial_dims([in_spatial_dim], filter_size=span, padding="valid", strides=frame_step)
    out_spatial_dim, out_dim = adopt(out_spatial_dim, dim), adopt(out_dim, Dim(fft_length // 2 + 1, name="bins"))
    if switch("rf_use_mask", use_mask):
        x = like(x, masked(x, (in_spatial_dim,), 0), x.dims)
    rest = x.remaining_dims(in_spatial_dim)
    raw = expanded(x, (*rest, in_spatial_dim))
    if raw.dtype is not torch.float64:
        raw = raw.float()
    width = frame_length - frame_length % 2 if window_enforce_even else frame_length
    left = 0 if align_window_left else max(fft_length - width, 0) // 2
    taper = F.pad(torch.hann_window(width, dtype=raw.dtype, device=raw.device), (left, 0))
    count = out_spatial_dim.get_dim_value()
    frames = _frames(raw, len(rest), len(taper), frame_step, max(count, 1))  # The FFT refuses an empty input.
    spectrum = torch.fft.rfft(frames * taper, n=fft_length)[..., :count, :]
    return wrap(spectrum.transpose(-1, -2), (*rest, out_dim, out_spatial_dim), None, out_dim), out_spatial_dim, out_dim
