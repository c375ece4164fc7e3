"""Convolutions as modules."""

from collections.abc import Sequence
from typing import Any

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._modules.linear import dim_match_priority_when_needed
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._modules.parameter import Parameter
from returnn_core_frontend._ops.common import as_dim
from returnn_core_frontend._ops.conv import Sizes, conv
from returnn_core_frontend.init import Glorot

__all__ = ["Conv1d", "Conv2d", "Conv3d"]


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
        self.in_dim, self.out_dim, self.padding, self.with_bias = in_dim, out_dim, padding, with_bias
        self.strides, self.dilation_rate, self.groups = strides, dilation_rate, groups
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
    nd = 1

    def __call__(
        self, source: Tensor, *, in_spatial_dim: Dim, out_spatial_dim: Dim | None = None
    ) -> tuple[Tensor, Dim]:
        result, (dim,) = self._convolve(source, [in_spatial_dim], [out_spatial_dim])
        return result, dim


class Conv2d(_Conv):
    nd = 2

    def __call__(
        self, source: Tensor, *, in_spatial_dims: Sequence[Dim], out_spatial_dims: Sequence[Dim] | None = None
    ) -> tuple[Tensor, list[Dim]]:
        return self._convolve(source, in_spatial_dims, out_spatial_dims)


class Conv3d(_Conv):
    nd = 3
    __call__ = Conv2d.__call__
