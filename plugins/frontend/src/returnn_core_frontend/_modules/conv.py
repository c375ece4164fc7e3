"""Convolutions as modules."""

import math
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._modules.linear import dim_match_priority_when_needed
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._modules.parameter import Parameter
from returnn_core_frontend._ops.common import adopt, as_dim, like, masked, raw_or_none, wrap
from returnn_core_frontend._ops.conv import Sizes, conv, per_axis
from returnn_core_frontend._switches import switch
from returnn_core_frontend.init import Glorot

__all__ = ["Conv1d", "Conv2d", "Conv3d", "TransposedConv1d"]


class _Conv(Module):
    """`filter` has the dims [out, in / groups, *size]. `padding` is "same", "valid" or a number of frames per side."""

    nd: int

    def __init__(
        self,
        in_dim: Dim,
        out_dim: Dim,
        filter_size: Any,
        *,
        padding: Any,
        strides: Sizes = None,
        dilation_rate: Sizes = None,
        groups: int | None = None,
        with_bias: bool = True,
    ) -> None:
        sizes = filter_size if isinstance(filter_size, Sequence) else [filter_size] * self.nd
        if len(sizes) != self.nd:
            raise UserError(f"{type(self).__name__} got filter_size={filter_size!r}. Give one size, or {self.nd}.")
        self.in_dim = in_dim
        self.out_dim = out_dim
        self.padding = padding
        self.with_bias = with_bias
        self.strides = strides
        self.dilation_rate = dilation_rate
        self.groups = groups
        self.filter_size = [as_dim(size, f"filter{axis}") for axis, size in enumerate(sizes)]
        self.filter_in_dim = dim_match_priority_when_needed(in_dim // (groups or 1), out_dim)
        self.filter = Parameter([out_dim, self.filter_in_dim, *self.filter_size], initial=Glorot())
        self.bias = Parameter([out_dim], initial=0.0) if with_bias else None

    def _convolve(
        self, source: Tensor, dims: Sequence[Dim], out_dims: Sequence[Dim | None] | None
    ) -> tuple[Tensor, list[Dim]]:
        return conv(
            source,
            in_dim=self.in_dim,
            out_dim=self.out_dim,
            in_spatial_dims=dims,
            out_spatial_dims=out_dims,
            filter=self.filter,
            filter_size=self.filter_size,
            padding=self.padding,
            strides=self.strides,
            dilation_rate=self.dilation_rate,
            groups=self.groups,
            bias=self.bias,
        )


class Conv1d(_Conv):
    """A convolution along one dim. `padding` is "same", "valid" or a number of frames per side."""

    nd = 1

    def __call__(
        self, source: Tensor, *, in_spatial_dim: Dim, out_spatial_dim: Dim | None = None
    ) -> tuple[Tensor, Dim]:
        result, (dim,) = self._convolve(source, [in_spatial_dim], [out_spatial_dim])
        return result, dim


class Conv2d(_Conv):
    """A convolution along two dims. Sizes, strides and dilations are one int or one per dim."""

    nd = 2

    def __call__(
        self, source: Tensor, *, in_spatial_dims: Sequence[Dim], out_spatial_dims: Sequence[Dim] | None = None
    ) -> tuple[Tensor, list[Dim]]:
        return self._convolve(source, in_spatial_dims, out_spatial_dims)


class Conv3d(_Conv):
    """A convolution along three dims, with the options of `Conv2d`."""

    nd = 3
    __call__ = Conv2d.__call__


class TransposedConv1d(Module):
    """Upsamples, as torch's `conv_transpose1d`. `filter` has the dims [in, out, size].

    `strides` defaults to the filter size. A length n becomes n * stride + max(size - stride, 0), unless
    `output_padding` is given: then it becomes (n - 1) * stride + size + output_padding.
    """

    def __init__(
        self,
        in_dim: Dim,
        out_dim: Dim,
        filter_size: int | Dim,
        *,
        padding: str,
        remove_padding: int = 0,
        output_padding: int | None = None,
        strides: Sizes = None,
        with_bias: bool = True,
    ) -> None:
        if str(padding).lower() != "valid" or remove_padding:
            raise UserError(
                f"TransposedConv1d does not support padding={padding!r} with remove_padding={remove_padding}. "
                "Use 'valid' and 0, and slice the result."
            )
        self.in_dim = in_dim
        self.out_dim = out_dim
        self.filter_size = [as_dim(filter_size, "filter")]
        self.strides = per_axis(strides or filter_size, 1)
        self.output_padding = output_padding
        self.filter_in_dim = dim_match_priority_when_needed(in_dim, out_dim)
        self.filter = Parameter([self.filter_in_dim, out_dim, *self.filter_size], initial=Glorot())
        self.bias = Parameter([out_dim], initial=0.0) if with_bias else None

    def __call__(
        self, source: Tensor, *, in_spatial_dim: Dim, out_spatial_dim: Dim | None = None
    ) -> tuple[Tensor, Dim]:
        (stride,), size = self.strides, self.filter_size[0].get_dim_value()
        extra = max(stride - size, 0) if self.output_padding is None else self.output_padding
        out_dim = adopt(out_spatial_dim, in_spatial_dim * stride + (size - stride + extra))
        if switch("rf_use_mask"):
            source = like(source, masked(source, [in_spatial_dim], 0), source.dims)
        batch = source.remaining_dims((self.in_dim, in_spatial_dim))
        raw = source.copy_compatible_to_dims_raw((*batch, self.in_dim, in_spatial_dim))
        shape = raw.shape[:-2]
        raw = raw.reshape(math.prod(shape), *raw.shape[-2:])
        raw = F.conv_transpose1d(raw, self.filter.raw_tensor, raw_or_none(self.bias), stride, output_padding=extra)
        return wrap(raw.reshape(*shape, *raw.shape[1:]), (*batch, self.out_dim, out_dim), None, self.out_dim), out_dim
